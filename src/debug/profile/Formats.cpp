// A profile as JSON, as a trace and as a page.
#include "debug/profile/Profile.h"

#include "debug/profile/Shared.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/JSON.h"

namespace tencast::debug {

/// Page.html, with `pagePlaceholder` where the profile goes.
extern const llvm::StringRef pageTemplate;

namespace {

namespace json = llvm::json;

constexpr llvm::StringLiteral pagePlaceholder = "PROFILE_JSON";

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
                                   {"share_of_limit", row.getShareOfLimit()},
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
                      {"gpu", profile.gpu.empty() ? nullptr : llvm::json::Value(profile.gpu)},
                      {"threads", profile.threads},
                      {"runs", profile.runs},
                      {"median_ms", profile.seconds * 1e3},
                      {"peak_gflops", profile.peak / 1e9},
                      {"memory_gb_per_s", profile.bandwidth / 1e9},
                      {"speed_up_bound_16", profile.speedUpBound},
                      {"kernels", std::move(kernels)},
                      {"activations", std::move(activations)}};
}

} // namespace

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
