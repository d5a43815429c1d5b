// The table of flags, and the checks of their values.
#include "debug/Flags.h"

#include "debug/Trace.h"
#include "driver/Pipeline.h"
#include "support/Files.h"

#include "mlir/Pass/PassRegistry.h"
#include "llvm/ADT/StringExtras.h"

namespace tencast::debug {
namespace {

using llvm::StringRef;
using S = Settings;

constexpr auto flags = std::to_array<Flag>({
    {"mlir-print-ir-before", "PASS,...", "Print the IR before these passes", &S::printBefore},
    {"mlir-print-ir-after", "PASS,...", "Print the IR after these passes", &S::printAfter},
    {"mlir-print-ir-before-all", "", "Print the IR before each pass", &S::printsBeforeAll},
    {"mlir-print-ir-after-all", "", "Print the IR after each pass", &S::printsAfterAll},
    {"mlir-print-ir-after-change", "", "Print the IR only after passes that change it",
     &S::printsOnlyChanges},
    {"mlir-print-ir-after-failure", "", "Print the IR after a pass that fails", &S::printsFailures},
    {"mlir-print-ir-module-scope", "", "Print the whole module, and not just what the pass ran on",
     &S::printsModules},
    {"mlir-print-ir-tree-dir", "DIR",
     "Write each dump to a file in this folder; alone, it dumps after each pass", &S::treeFolder},
    {"mlir-print-local-scope", "", "Print without aliases and resources", &S::usesLocalScope},
    {"mlir-print-debuginfo", "", "Print locations in generated code too", &S::printsLocations},
    {"mlir-print-op-generic", "", "Print MLIR's generic form", &S::printsGenericForm},
    {"mlir-elide-elementsattrs-if-larger", "N", "Leave out constants of over N elements",
     &S::elementsLimit},
    {"mlir-elide-resource-strings-if-larger", "N",
     "Leave out weights that are in no file and take over N characters (default: 131072)",
     &S::resourceLimit},
    {"mlir-timing", "", "Print the time of each pass", &S::isTimed},
    {"mlir-timing-display", "list|tree",
     "Sort the passes by their time, or keep their order (default: tree)", &S::timingDisplay},
    {"debug-only", "TOPIC,...", "Trace decisions: those of a pass, `patterns` or `all`",
     &S::topics},
    {"debug-node", "NODE", "Trace only what concerns this source node", &S::nodes},
    {"mlir-debug-counter", "TAG-count=N",
     "Apply only N actions, as in tencast-rewrite-count=N; TAG-skip=N first skips N", &S::counters},
    {"skip-rewrites", "NAME,...", "Skip the optional rewrites of these names; * matches any text",
     &S::skippedRewrites},
    {"mlir-generate-reproducer", "FILE", "Write the imported model with its whole pipeline",
     &S::pipelineReproducer},
    {"mlir-pass-pipeline-crash-reproducer", "FILE",
     "Write the model with its whole pipeline, only if a pass fails or crashes",
     &S::crashReproducer},
    {"mlir-pass-pipeline-local-reproducer", "", "Narrow a crash reproducer to the pass that failed",
     &S::isReproducerLocal},
    {"reproducer-weights", "", "Put the weights in reproducers", &S::reproducesWeights},
    {"run-reproducer", "",
     "Run the pipeline in the file, and print the IR; with -o, compile the file instead of "
     "printing",
     &S::runsReproducer},
    {"mlir-enable-debugger-hook", "", "Let LLDB stop at actions", &S::hasDebuggerHook},
    {"mlir-disable-threading", "", "Changes nothing: passes always run on one thread",
     &S::hasOneThread},
});

Error assign(bool &field, const Flag &, StringRef value) {
  field = value != "false" && value != "0";
  if (field && !value.empty() && value != "true" && value != "1")
    return makeError("'{0}' is neither true nor false", value);
  return Error::success();
}

Error assign(std::string &field, const Flag &, StringRef value) {
  field = value;
  return Error::success();
}

Error assign(std::optional<int64_t> &field, const Flag &, StringRef value) {
  if (value.getAsInteger(10, field.emplace()) || *field < 0)
    return makeError("'{0}' is not a count", value);
  return Error::success();
}

Error assign(std::vector<std::string> &field, const Flag &flag, StringRef value) {
  if (StringRef(flag.form) == "NODE") // A node's name may hold commas.
    field.push_back(value.str());
  else
    for (StringRef item : llvm::split(value, ','))
      field.push_back(item.trim().str());
  return Error::success();
}

bool isPass(StringRef name) {
  driver::registerPasses();
  return mlir::PassInfo::lookup(name);
}

Error checkNames(const Settings &settings) {
  for (const std::string &name :
       llvm::concat<const std::string>(settings.printBefore, settings.printAfter))
    if (!isPass(name))
      return makeError("there is no pass '{0}'; `tencast-opt --list-passes` names them", name);
  for (const std::string &topic : settings.topics)
    if (!isPass(topic) && topic != allTopics && !isPatternTopic(topic))
      return makeError("--debug-only: there is no topic '{0}'; give `all`, `patterns`, or a pass "
                       "that `tencast-opt --list-passes` names",
                       topic);
  return Error::success();
}

} // namespace

llvm::ArrayRef<Flag> getFlags() { return flags; }

Expected<Settings> parseFlags(llvm::ArrayRef<std::pair<std::string, std::string>> given) {
  Settings settings;
  if (given.empty())
    return settings;
  for (const auto &[name, value] : given) {
    const Flag &flag = *llvm::find_if(flags, [&](const Flag &known) { return name == known.name; });
    if (*flag.form && value.empty())
      return makeError("--{0} needs a value, as in --{0}={1}", name, flag.form);
    TENCAST_CHECK(withContext(
        "--" + name,
        std::visit([&](auto field) { return assign(settings.*field, flag, value); }, flag.field)));
  }
  if (!settings.nodes.empty() && settings.topics.empty())
    settings.topics = {allTopics.str()};
  bool choosesPasses = settings.printsBeforeAll || !settings.printBefore.empty() ||
                       !settings.printAfter.empty() || settings.printsFailures;
  settings.printsAfterAll |= (settings.printsOnlyChanges && settings.printAfter.empty()) ||
                             (!settings.treeFolder.empty() && !choosesPasses);
  TENCAST_CHECK(checkNames(settings));
  for (const std::string &path : {settings.pipelineReproducer, settings.crashReproducer})
    TENCAST_CHECK(checkReplaceable(path, ".mlir"));
  if (!llvm::is_contained({"list", "tree"}, settings.timingDisplay))
    return makeError("--mlir-timing-display is `list` or `tree`");
  return settings;
}

} // namespace tencast::debug
