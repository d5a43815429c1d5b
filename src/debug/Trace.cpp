// Handlers of actions.
#include "debug/Trace.h"

#include "debug/Text.h"
#include "graph/Action.h"

#include "mlir/Debug/Counter.h"
#include "mlir/Rewrite/PatternApplicator.h"
#include "support/Wildcards.h"

namespace tencast::debug {

using mlir::tracing::Action;

static SmallVector<Operation *, 2> getOps(const Action &action) {
  SmallVector<Operation *, 2> ops;
  for (const mlir::IRUnit &unit : action.getContextIRUnits())
    if (auto *op = dyn_cast<Operation *>(unit))
      ops.push_back(op);
  return ops;
}

bool isPatternTopic(StringRef topic) {
  return llvm::is_contained(
      {"patterns", "pattern-application", "greedy-rewriter", "dialect-conversion"}, topic);
}

std::string getPatternName(const Action &action) {
  if (const auto *rewrite = dyn_cast<RewriteAction>(&action))
    return rewrite->getName().str();
  if (action.getTag() != mlir::ApplyPatternAction::tag)
    return "";
  // The action shows its pattern only in print.
  std::string text;
  llvm::raw_string_ostream stream(text);
  action.print(stream);
  StringRef name = StringRef(text).split("pattern: ").second;
  return name.empty() ? "an unnamed pattern" : name.str();
}

std::vector<std::string> getNodes(const Action &action) {
  std::vector<std::string> nodes;
  for (Operation *op : getOps(action))
    llvm::append_range(nodes, getHeldNodes(op));
  return nodes;
}

RewriteCounter::RewriteCounter() = default;
RewriteCounter::~RewriteCounter() = default;

Expected<std::unique_ptr<RewriteCounter>> RewriteCounter::create(ArrayRef<std::string> counters,
                                                                 ArrayRef<std::string> skipped) {
  std::unique_ptr<RewriteCounter> result(new RewriteCounter);
  result->skipped = skipped.vec();
  for (StringRef text : counters) {
    auto [tag, value] = text.split('=');
    bool isSkip = tag.consume_back("-skip");
    int64_t number = 0;
    if ((!isSkip && !tag.consume_back("-count")) || value.getAsInteger(10, number))
      return makeError("--mlir-debug-counter: '{0}' is neither TAG-skip=N nor TAG-count=N", text);
    (isSkip ? result->limits[tag.str()].skip : result->limits[tag.str()].count) = number;
  }
  result->startCompilation("");
  return result;
}

void RewriteCounter::startCompilation(StringRef) {
  rewrites = 0;
  counter = std::make_unique<mlir::tracing::DebugCounter>();
  for (const auto &[tag, limit] : limits)
    counter->addCounter(tag, limit.skip, limit.count);
}

void RewriteCounter::handle(const Action &action, llvm::function_ref<void()> run) {
  const auto *rewrite = dyn_cast<RewriteAction>(&action);
  hasSeenActions = true;
  if (limits.contains(action.getTag().str()))
    matched.insert(action.getTag());
  bool isSkipped = false;
  for (StringRef pattern : skipped)
    if (rewrite && matchWildcards(pattern, rewrite->getName()))
      matched.insert(pattern), isSkipped = true;
  if (isSkipped)
    return;
  rewrites += rewrite != nullptr;
  (*counter)(run, action);
}

std::vector<std::string> RewriteCounter::listUnmatched() const {
  std::vector<std::string> flags;
  for (const std::string &pattern : skipped)
    if (hasSeenActions && !matched.contains(pattern))
      flags.push_back("--skip-rewrites " + pattern);
  for (const auto &[tag, limit] : limits)
    if (hasSeenActions && !matched.contains(tag))
      flags.push_back("--mlir-debug-counter " + tag);
  return flags;
}

std::string RewriteCounter::describe(const Action &action) const {
  const auto *note = dyn_cast<NoteAction>(&action);
  std::string pattern = getPatternName(action);
  if (!note && pattern.empty())
    return "";
  std::string subject;
  for (Operation *op : getOps(action))
    subject += llvm::formatv("{0}{1} of {2}", subject.empty() ? "" : " into ", op->getName(),
                             formatNodes(getHeldNodes(op)));
  if (note)
    return subject + ": " + note->getText();
  if (isa<RewriteAction>(action))
    return llvm::formatv("{0}: {1} (rewrite {2})", subject, pattern, rewrites);
  return subject + ": trying " + pattern;
}

void Tracer::beforePass(mlir::Pass *pass, Operation *op) {
  passName = pass->getArgument();
  if (!unseenNodes.empty())
    op->walk([&](Operation *nested) {
      for (const std::string &node : graph::getSourceNodes(nested->getLoc()))
        std::erase(unseenNodes, node);
    });
}

bool Tracer::isWanted(const Action &action) const {
  bool isPattern = isa<RewriteAction>(action) || action.getTag() == mlir::ApplyPatternAction::tag;
  auto isTopic = [&](StringRef topic) {
    return topic == allTopics || topic == passName || (isPattern && isPatternTopic(topic));
  };
  auto isChosen = [&](StringRef node) { return llvm::is_contained(settings.nodes, node); };
  return llvm::any_of(settings.topics, isTopic) &&
         (settings.nodes.empty() || llvm::any_of(getNodes(action), isChosen));
}

void Tracer::handle(const Action &action, llvm::function_ref<void()> run) {
  if (isWanted(action))
    if (std::string line = counter.describe(action); !line.empty())
      llvm::errs() << "[" + passName + "] " + line + "\n";
  run();
}

Error Tracer::checkNodesWereSeen() const {
  if (unseenNodes.empty() || passName.empty())
    return Error::success();
  return makeError("--debug-node: no operation comes from {0}; `tencast explain` tells why",
                   formatNodes(unseenNodes));
}

} // namespace tencast::debug
