// What the kernel emitters are given, and the emitters themselves.
#pragma once

#include "codegen/Emitter.h"
#include "schedule/Estimator.h"
#include "llvm/Target.h"

namespace tencast::codegen {

struct Kernel {
  mlir::Block &body; ///< Operations of the graph dialect.
  const Target &target;
  const schedule::Estimator &likely;
  bool isInlined = false; ///< In a small loop.
  /// For the body's arguments, and for what it yields.
  llvm::DenseMap<Value, Buffer> buffers = llvm::DenseMap<Value, Buffer>();
  Value task; ///< Which task this call of the function is, as an i64.
  Value call; ///< The `tencast_call`, for the `Checkpoints` of a task that may take seconds.

  ValueRange getResults() const { return body.getTerminator()->getOperands(); }

  /// Gives each task `perTask` points of a box, visits this task's, and returns the task count.
  Expr forEachInTask(Emitter &e, ArrayRef<Expr> box, int64_t perTask,
                     llvm::function_ref<void(const Exprs &)> visit) const {
    Expr tasks = ceilDiv(product(box), perTask);
    Expr first = e.define(task, tasks) * perTask;
    e.loop(minimum(perTask, product(box) - first),
           [&](const Expr &index) { visit(e.definePosition(first + index, box)); });
    return tasks;
  }
};

// Each emits the work of one task, and returns how many tasks there are.

/// Maps, and chains of reductions over the same rows.
Expr emitLoops(Emitter &e, const Kernel &kernel);
/// A dot or a convolution, as register tiles.
Expr emitTiles(Emitter &e, const Kernel &kernel, Operation *contraction);
Expr emitDepthwiseConv(Emitter &e, const Kernel &kernel, Operation *conv);
/// The kernel may also hold the dot and the map that give the scores.
Expr emitAttention(Emitter &e, const Kernel &kernel, graph::AttendOp attend);

/// These three kernels hold the op, and a map of its own for any of its operands.
Expr emitScan(Emitter &e, const Kernel &kernel, graph::ScanOp op);
Expr emitScatter(Emitter &e, const Kernel &kernel, graph::ScatterOp op);
Expr emitSort(Emitter &e, const Kernel &kernel, graph::SortOp op);
/// The same, and any epilogue.
Expr emitLookup(Emitter &e, const Kernel &kernel, graph::LookupOp op);
Expr emitWinogradInput(Emitter &e, const Kernel &kernel, graph::WinogradInputOp op);
Expr emitWinogradOutput(Emitter &e, const Kernel &kernel, graph::WinogradOutputOp op);

} // namespace tencast::codegen
