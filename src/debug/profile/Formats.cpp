// A profile as a table, as JSON, as a trace and as a page.
#include "debug/profile/Profile.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/JSON.h"

namespace tencast::debug {

/// Page.html, with `pagePlaceholder` where the profile goes.
extern const llvm::StringRef pageTemplate;

namespace {

namespace json = llvm::json;

constexpr llvm::StringLiteral pagePlaceholder = "PROFILE_JSON";

double divide(double amount, double whole) { return whole > 0 ? amount / whole : 0; }

/// A model may name its nodes with any bytes.
json::Array toJson(llvm::ArrayRef<std::string> names) {
  return json::Array(
      llvm::map_range(names, [](const std::string &name) { return json::fixUTF8(name); }));
}

json::Value describe(const Profile &profile) {
  json::Array kernels;
  for (const Profile::Row &row : profile.rows)
    kernels.push_back(json::Object{{"kernel", row.kernel},
                                   {"nodes", toJson(row.nodes)},
                                   {"calls", row.calls},
                                   {"tasks", row.tasks},
                                   {"ms", row.seconds * 1e3},
                                   {"flops", int64_t(row.flops)},
                                   {"bytes", int64_t(row.bytes)},
                                   {"share_of_limit", divide(row.leastSeconds, row.seconds)},
                                   {"limit", row.isBoundByBytes ? "bytes" : "flops"},
                                   {"sources", row.sources}});
  json::Array activations;
  for (const Profile::Activation &activation : profile.activations)
    activations.push_back(json::Object{{"name", json::fixUTF8(activation.name)},
                                       {"offset", activation.offset},
                                       {"size", activation.size},
                                       {"first", activation.firstRow},
                                       {"last", activation.lastRow}});
  return json::Object{{"name", profile.name},
                      {"cpu", profile.cpu},
                      {"threads", profile.threads},
                      {"runs", profile.runs},
                      {"median_ms", profile.seconds * 1e3},
                      {"peak_gflops", profile.peak / 1e9},
                      {"memory_gb_per_s", profile.bandwidth / 1e9},
                      {"kernels", std::move(kernels)},
                      {"activations", std::move(activations)}};
}

std::string formatRow(llvm::StringRef position, const Profile::Row &row, size_t nameWidth,
                      double allSeconds) {
  std::string nodes = llvm::join(row.nodes, " ");
  std::ranges::replace_if(nodes, [](unsigned char c) { return c < ' ' || c == 127; }, '?');
  std::string line = llvm::formatv(
      "{0,4}  {1}  {2,9:F3}  {3,6:P1}  {4,7:F1}  {5,6:F1}  {6,4:P0} {7,-5}  {8}{9}", position,
      row.kernel + std::string(nameWidth - row.kernel.size(), ' '), row.seconds * 1e3,
      divide(row.seconds, allSeconds), divide(row.flops, row.seconds) / 1e9,
      divide(row.bytes, row.seconds) / 1e9, divide(row.leastSeconds, row.seconds),
      position.empty() || row.calls == 0 ? ""
      : row.isBoundByBytes               ? "bytes"
                                         : "flops",
      row.calls == 1 ? "" : "(" + std::to_string(row.calls) + " calls) ", nodes);
  return llvm::StringRef(line).rtrim().str() + "\n";
}

} // namespace

std::string formatTable(const Profile &profile) {
  Profile::Row all{.kernel = "all kernels", .calls = 1};
  size_t nameWidth = all.kernel.size();
  for (const Profile::Row &row : profile.rows) {
    nameWidth = std::max(nameWidth, row.kernel.size());
    all.seconds += row.seconds;
    all.flops += row.flops;
    all.bytes += row.bytes;
    all.leastSeconds += row.leastSeconds;
  }
  std::string text = llvm::formatv(
      "a run takes {0:F3} ms on {1} thread{2}, in the median of {3}\n"
      "the limits of this {4} are {5:F0} GFLOP/s, and {6:F0} GB/s from memory\n\n"
      "   #  kernel{7}         ms    time  GFLOP/s    GB/s  of limit    source nodes\n",
      profile.seconds * 1e3, profile.threads, profile.threads == 1 ? "" : "s", profile.runs,
      profile.cpu, profile.peak / 1e9, profile.bandwidth / 1e9,
      std::string(nameWidth - llvm::StringRef("kernel").size(), ' '));
  for (auto [position, row] : llvm::enumerate(profile.rows))
    text += formatRow(std::to_string(position), row, nameWidth, all.seconds);
  return text + formatRow("", all, nameWidth, all.seconds);
}

std::string formatJson(const Profile &profile) {
  return llvm::formatv("{0:2}\n", describe(profile));
}

std::string formatTrace(const Profile &profile) {
  auto name = [](const char *what, int32_t worker, std::string text) {
    return json::Object{{"ph", "M"},
                        {"name", what},
                        {"pid", 1},
                        {"tid", worker + 1},
                        {"args", json::Object{{"name", std::move(text)}}}};
  };
  json::Array events{name("process_name", 0, profile.name)};
  for (int32_t worker = 0; worker < profile.threads; ++worker)
    events.push_back(name("thread_name", worker, "worker " + std::to_string(worker)));
  for (const Profile::Span &span : profile.spans) {
    const Profile::Row &row = profile.rows[span.row];
    events.push_back(json::Object{
        {"ph", "X"},
        {"name", row.kernel},
        {"pid", 1},
        {"tid", span.worker + 1},
        {"ts", span.start * 1e6},
        {"dur", (span.end - span.start) * 1e6},
        {"args",
         json::Object{{"row", span.row}, {"tasks", span.tasks}, {"nodes", toJson(row.nodes)}}}});
  }
  return llvm::formatv("{0}\n", json::Value(json::Object{{"traceEvents", std::move(events)}}));
}

std::string formatPage(const Profile &profile) {
  // Only strings hold a '<', and so escaped, none of them can end the script.
  std::string data = llvm::formatv("{0}", describe(profile));
  auto [before, after] = pageTemplate.split(pagePlaceholder);
  return (before + llvm::join(llvm::split(data, '<'), "\\u003c") + after).str();
}

} // namespace tencast::debug
