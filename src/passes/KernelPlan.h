// Which ops will share a kernel, and the steps of `fuse` that decide it.
#pragma once

#include "expr/SizeEstimator.h"
#include "graph/Constants.h"
#include "graph/Maps.h"
#include "passes/Fuse.h"

namespace tencast::passes {

struct KernelPlan {
  KernelPlan(mlir::func::FuncOp function, const FusionRules &rules)
      : rules(rules), block(function.front()), constants(block),
        likely(graph::getSignature(function)) {}

  bool isConstant(Operation *op) const { return constants.contains(op->getResult(0)); }

  /// Whether the two run at the same time, and equally often.
  bool mayShareKernel(Operation *lhs, Operation *rhs) const {
    return lhs->getBlock() == rhs->getBlock() && isConstant(lhs) == isConstant(rhs);
  }
  void join(Operation *leader, Operation *op) { leaders[op] = leaders[leader] = leader; }

  const FusionRules &rules;
  mlir::Block &block;
  graph::Constants constants;
  SizeEstimator likely;
  /// For each op that will share a kernel: the contraction or first reduction in it.
  llvm::DenseMap<Operation *, Operation *> leaders;
};

inline SmallVector<graph::ReadOp> getReadsOf(graph::MapOp map, Value tensor) {
  return llvm::filter_to_vector(map.getOps<graph::ReadOp>(),
                                [&](graph::ReadOp read) { return read.getTensor() == tensor; });
}

// The steps, in their order.

/// Gives ops the views that they read in place, before those can be inlined elsewhere.
void claimOperandViews(KernelPlan &plan);
/// Inlines maps into their consumers, and makes some the epilogues of contractions.
void fuseMaps(KernelPlan &plan);
/// Gives lookups, transforms, scans, scatters, sorts and forests the maps that are left around
/// them.
void claimOperandMaps(KernelPlan &plan);
/// Joins ops that go through the same rows or points.
void fuseRows(KernelPlan &plan);

} // namespace tencast::passes
