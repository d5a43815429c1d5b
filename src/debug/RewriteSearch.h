// The search for the first optional rewrite with which a model goes wrong.
#pragma once

#include "debug/Child.h"
#include "debug/Workload.h"

namespace tencast::debug {

/// Applies the first `limit` optional rewrites, except number `skippedNumber` and those called
/// `skippedName`.
struct RewriteFilter : driver::Observer {
  bool handlesActions() const override { return true; }
  void handle(const mlir::tracing::Action &action, llvm::function_ref<void()> run) override;
  void beforePass(mlir::Pass *pass, mlir::Operation *) override;

  int64_t limit = std::numeric_limits<int64_t>::max();
  int64_t skippedNumber = 0;
  std::string skippedName;
  /// Called before the last rewrite that is let through.
  std::function<void(const mlir::tracing::Action &)> onLast;

  SharedCount count; ///< How many rewrites the passes proposed.
  std::string passName;
};

struct FirstBadRewrite {
  int64_t number = 0; ///< Counts from 1. It is 0 if the model fails with no optional rewrite.
  int64_t total = 0;
  std::string pass;
  std::string name;
  std::string description; ///< Lines with its source nodes and its op.
};

/// Compiles and runs in a child, and gives the outputs.
Expected<ChildResult> runFiltered(const Workload &workload, RewriteFilter &filter, double seconds);

/// `total` is the number of rewrites when none is skipped. `fails` must hold for that compilation.
Expected<FirstBadRewrite> findFirstBadRewrite(const Workload &workload, int64_t total,
                                              double seconds,
                                              llvm::function_ref<bool(const ChildResult &)> fails);

} // namespace tencast::debug
