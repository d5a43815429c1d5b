// Counting, skipping and tracing what passes do.
#pragma once

#include "debug/Flags.h"
#include "driver/Observer.h"

#include <map>
#include <memory>

#include "llvm/ADT/StringSet.h"

namespace mlir::tracing {
class DebugCounter;
} // namespace mlir::tracing

namespace tencast::debug {

constexpr llvm::StringLiteral allTopics = "all";
/// `patterns`, or one of the names that MLIR's own drivers of patterns have.
bool isPatternTopic(llvm::StringRef topic);

/// The name of one of our rewrites or of one of MLIR's patterns. Empty for any other action.
std::string getPatternName(const mlir::tracing::Action &action);
/// The source nodes of the ops that an action is about.
std::vector<std::string> getNodes(const mlir::tracing::Action &action);

/// Numbers the optional rewrites from 1, and skips what `--mlir-debug-counter` and
/// `--skip-rewrites` say.
class RewriteCounter : public driver::Observer {
public:
  static Expected<std::unique_ptr<RewriteCounter>> create(llvm::ArrayRef<std::string> counters = {},
                                                          llvm::ArrayRef<std::string> skipped = {});
  ~RewriteCounter() override;

  void startCompilation(llvm::StringRef) override;
  bool handlesActions() const override { return true; }
  void handle(const mlir::tracing::Action &action, llvm::function_ref<void()> run) override;

  /// One line on a rewrite that this has just let through, a note or a pattern. Empty otherwise.
  std::string describe(const mlir::tracing::Action &action) const;
  /// The flags whose name or tag no action has had.
  std::vector<std::string> listUnmatched() const;

private:
  RewriteCounter();

  struct SkipAndCount {
    int64_t skip = 0;
    int64_t count = -1;
  };
  std::map<std::string, SkipAndCount> limits; ///< By tag.
  std::unique_ptr<mlir::tracing::DebugCounter> counter;
  int64_t rewrites = 0;
  std::vector<std::string> skipped;
  llvm::StringSet<> matched; ///< Of those patterns and tags.
  bool hasSeenActions = false;
};

/// `--debug-only`. It comes after `counter` among the observers.
class Tracer : public driver::Observer {
public:
  Tracer(const Settings &settings, const RewriteCounter &counter)
      : settings(settings), counter(counter) {}

  void beforePass(mlir::Pass *pass, mlir::Operation *op) override;
  bool handlesActions() const override { return true; }
  void handle(const mlir::tracing::Action &action, llvm::function_ref<void()> run) override;
  /// Fails if no op had a node that the trace was narrowed to.
  Error checkNodesWereSeen() const;

private:
  bool isWanted(const mlir::tracing::Action &action) const;

  const Settings &settings;
  const RewriteCounter &counter;
  std::string passName;
  std::vector<std::string> unseenNodes = settings.nodes;
};

} // namespace tencast::debug
