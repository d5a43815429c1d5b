// Reads and writes the tables, as programs and spreadsheets save them.
#include "memory/Table.h"

#include "memory/Planner.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/ConvertUTF.h"

namespace tencast::memory {
namespace {

using llvm::StringRef;

/// Two to three seconds, for a problem on which it never reaches the bound.
constexpr int64_t tableSearchBudget = 1'000'000'000;
/// Keeps any sum of sizes far from overflow.
constexpr int64_t maxTotalSize = int64_t(1) << 60;

struct Row {
  std::vector<std::string> fields; ///< As they were written, quotes included.
  size_t line;
};

StringRef unquote(StringRef field) { return field.trim().trim('"').trim(); }

/// Leaves out the rows that have no content.
Expected<std::vector<Row>> readRows(StringRef text, char separator) {
  std::vector<Row> rows = {{{""}, 1}};
  size_t line = 1;
  bool isQuoted = false;
  for (auto [at, c] : llvm::enumerate(text)) {
    // Inside a field that does not start with one, a quotation mark is only text.
    if (StringRef field = StringRef(rows.back().fields.back()).ltrim(); c == '"')
      isQuoted ^= field.empty() || field.starts_with('"');
    bool endsLine = c == '\n' || (c == '\r' && !text.substr(at).starts_with("\r\n"));
    line += endsLine;
    if (!isQuoted && endsLine)
      rows.push_back({{""}, line});
    else if (!isQuoted && c == separator)
      rows.back().fields.emplace_back();
    else if (isQuoted || c != '\r')
      rows.back().fields.back() += c;
  }
  if (isQuoted)
    return makeError("line {0}: a quotation never ends", rows.back().line);
  std::erase_if(rows, [](const Row &row) {
    return llvm::all_of(row.fields, [](StringRef field) { return unquote(field).empty(); });
  });
  if (rows.empty())
    return makeError("the file is empty; it needs the columns id, lower, upper and size");
  return rows;
}

/// The header's length if it has no such column.
size_t findColumn(const Row &header, StringRef name) {
  auto isNamed = [&](StringRef field) { return unquote(field).equals_insensitive(name); };
  return llvm::find_if(header.fields, isNamed) - header.fields.begin();
}

Expected<Request> readRequest(const Row &header, const Row &row) {
  if (row.fields.size() != header.fields.size())
    return makeError("it has {0} fields, but the header has {1}", row.fields.size(),
                     header.fields.size());
  Request request{};
  for (auto [name, value] :
       {std::pair("lower", &request.lower), {"upper", &request.upper}, {"size", &request.size}})
    if (StringRef field = unquote(row.fields[findColumn(header, name)]);
        field.getAsInteger(10, *value))
      return makeError("'{0}' is '{1}', but must be a whole number", name, field);
  if (request.size < 0)
    return makeError("'size' is negative");
  if (request.upper < request.lower)
    return makeError("'upper' is below 'lower'");
  return request;
}

} // namespace

Expected<std::string> planTable(StringRef text) {
  std::string converted;
  if (llvm::ArrayRef bytes(text.data(), text.size());
      llvm::hasUTF16ByteOrderMark(bytes) && llvm::convertUTF16ToUTF8String(bytes, converted))
    text = converted;
  text.consume_front("\xEF\xBB\xBF");
  StringRef first = text.ltrim().take_until([](char c) { return c == '\n' || c == '\r'; });
  char separator = *llvm::max_element(
      StringRef(",;\t"), [&](char lhs, char rhs) { return first.count(lhs) < first.count(rhs); });
  TENCAST_TRY(std::vector<Row> rows, readRows(text, separator));
  const Row &header = rows.front();
  for (StringRef name : {"id", "lower", "upper", "size"})
    if (findColumn(header, name) == header.fields.size())
      return makeError("the header has no column '{0}'; it needs id, lower, upper and size", name);

  std::vector<Request> requests;
  int64_t total = 0;
  for (const Row &row : llvm::drop_begin(rows)) {
    Expected<Request> request = readRequest(header, row);
    if (!request)
      return withContext("line " + llvm::Twine(row.line), request.takeError());
    if (request->size > maxTotalSize - total)
      return makeError("the sizes add up past the limit of 2^60");
    total += requests.emplace_back(*request).size;
  }
  Plan result = plan(requests, /*alignment=*/1, tableSearchBudget);
  TENCAST_CHECK(verify(requests, result, /*alignment=*/1));

  size_t column = findColumn(header, "offset");
  std::string table;
  for (auto [index, row] : llvm::enumerate(rows)) {
    row.fields.resize(std::max(row.fields.size(), column + 1));
    row.fields[column] = index == 0 ? "offset" : std::to_string(result.offsets[index - 1]);
    table += llvm::join(row.fields, StringRef(&separator, 1)) + "\n";
  }
  return table;
}

} // namespace tencast::memory
