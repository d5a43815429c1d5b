// Walks the table of options.
#include "options/Values.h"

#include "options/Table.h"
#include "support/Digest.h"
#include "support/Shell.h"

namespace tencast {
namespace {

using Texts = std::vector<std::string>;

/// A reproducer holds constants of up to this many elements, in its IR too.
constexpr size_t maxLiteralElements = 16;

// A value as the texts that follow its flag, one for each time that the flag is given.
Texts toTexts(int64_t value) { return {std::to_string(value)}; }
Texts toTexts(const std::string &text) { return {text}; }
Texts toTexts(const OptionFile &file) { return {file.path}; }
Texts toTexts(const Options::Names &names) { return names; }

std::string toText(std::pair<int64_t, int64_t> range) {
  auto [min, max] = range;
  return min == max ? std::to_string(min) : llvm::formatv("{0}..{1}", min, max).str();
}

std::string toText(const std::vector<int64_t> &shape) {
  return llvm::formatv("{0:$[x]}", llvm::iterator_range(shape));
}

std::string toText(const FixedInput &input) {
  bool isLong = input.isLiteral() && llvm::StringRef(input.text).count(',') >= maxLiteralElements;
  return isLong ? "..." : input.text;
}

template <typename Value>
Texts toTexts(const std::map<std::string, Value> &values) {
  Texts texts;
  for (const auto &[name, value] : values)
    texts.push_back(name + "=" + toText(value));
  return texts;
}

Texts toTexts(const Options::Aliases &aliases) {
  Texts texts;
  for (const Alias &alias : aliases)
    texts.push_back(alias.output + "=" + alias.input);
  return texts;
}

/// Nothing for the default value.
Texts getGivenTexts(const OptionRow &row, const Options &options) {
  return std::visit(
      [&](auto field) {
        Texts texts = toTexts(options.*field);
        return texts == toTexts(Options().*field) ? Texts() : texts;
      },
      row.field);
}

Error checkChoice(const OptionRow &row, const Options &options) {
  for (const std::string &text : getGivenTexts(row, options))
    if (!llvm::is_contained(row.choices, text))
      return makeError("{0} cannot be '{1}'; give {2} or {3}", row.getNoun(), text,
                       llvm::join(llvm::drop_end(row.choices), ", "), row.choices.back());
  return Error::success();
}

} // namespace

Error loadOptions(Options &options) {
  for (const OptionRow &row : getOptionTable()) {
    if (!row.choices.empty())
      TENCAST_CHECK(checkChoice(row, options));
    const auto *field = std::get_if<OptionFile Options::*>(&row.field);
    if (OptionFile *file = field ? &(options.**field) : nullptr; file && !file->path.empty()) {
      TENCAST_TRY(auto buffer, readFile(file->path));
      file->content = buffer->getBuffer();
    }
  }
  return Error::success();
}

Error checkDecidesNoCode(const Options &options) {
  for (const OptionRow &row : getOptionTable())
    if (row.decidesCode() && !getGivenTexts(row, options).empty())
      return makeError("a bundle's {0} when it was compiled",
                       row.inBundle.empty() ? "option " + row.keyword + " was set" : row.inBundle);
  return Error::success();
}

void copySharedOptions(const Options &common, Options &own) {
  for (const OptionRow &row : getOptionTable())
    if (!row.isPerEntry)
      std::visit([&](auto field) { own.*field = common.*field; }, row.field);
}

std::string formatFlags(const Options &options) {
  std::string flags;
  for (const OptionRow &row : getOptionTable()) {
    if (!row.decidesCode())
      continue;
    bool isSwitch = std::holds_alternative<bool Options::*>(row.field);
    for (const std::string &text : getGivenTexts(row, options))
      flags += " " + row.flag + (isSwitch ? "" : " " + quoteForShell(text));
  }
  return flags;
}

std::string getFingerprint(const Options &options, const ImportOptions &variant) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  // A session adds to the dimensions and the constants, so the variant's own stand for them.
  for (const auto &[name, range] : variant.dims)
    stream << " dim " << llvm::toHex(name) << ' ' << range.min << ' ' << range.max;
  for (const auto &[name, value] : variant.constants)
    stream << llvm::formatv(" const {0} {1} {2} {3}", llvm::toHex(name), getInfo(value.type).name,
                            llvm::iterator_range(value.shape),
                            getDigest(llvm::StringRef(value.data.get(), value.getByteSize())));
  for (const auto &[name, rank] : variant.ranks)
    stream << " rank " << llvm::toHex(name) << ' ' << rank;
  stream << " careful " << variant.isCareful;

  Options rest = options;
  rest.dims.clear();
  rest.constants.clear();
  for (const OptionRow &row : getOptionTable()) {
    if (!row.decidesCode())
      continue;
    const auto *file = std::get_if<OptionFile Options::*>(&row.field);
    for (const std::string &given : getGivenTexts(row, rest))
      stream << ' ' << row.keyword << '='
             << (file ? getDigest((rest.**file).content) : llvm::toHex(given));
  }
  return text;
}

} // namespace tencast
