// The kernel emitters. Each has a row in the table of Emitters.cpp, and its functions in one file.
#pragma once

#include "backends/cpu/schedule/Machine.h"
#include "backends/cpu/schedule/Schedules.h"
#include "codegen/Formula.h"
#include "expr/SizeEstimator.h"

namespace tencast::cpu {

using codegen::Buffer;
using codegen::Emitter;
using codegen::Formula;
using codegen::Kernel;
using codegen::Lanes;

// In these, `op` is the op that the emitter was chosen for, which holds the schedule.

/// Attaches the schedule.
using ScheduleKernel = void(const Kernel &kernel, Operation *op, const Machine &machine,
                            const SizeEstimator &likely);
/// Whether the code is still right if the result lies exactly in the argument's memory: each
/// element is read, for the last time, before the same task writes it. Both are dense.
using MayOverwrite = bool(const Kernel &kernel, Operation *op, Value argument, Value result);
/// The planned memory that each worker needs. What fits on its stack does not count.
struct Scratch {
  int64_t bytes = 0;
  /// If not 0, the kernel never has more tasks, and the plan needs less room.
  int64_t maxTasks = 0;
};
using GetScratch = Scratch(Operation *op);
/// Emits the work of one task, and returns how many tasks there are.
using EmitTask = Expr(Emitter &e, const Kernel &kernel, Operation *op);

struct KernelEmitter {
  /// The op for which this emitter takes a kernel's body, or null.
  Operation *(*find)(mlir::Block &body);
  EmitTask *emit;
  ScheduleKernel *schedule = nullptr;   ///< Null if the pass `schedule` has done that.
  MayOverwrite *mayOverwrite = nullptr; ///< Null if it never may.
  GetScratch *getScratch = nullptr;     ///< Null if it needs none.
};

struct EmitterChoice {
  const KernelEmitter *emitter;
  Operation *op;
};

/// Fails if no emitter takes a kernel with these ops.
Expected<EmitterChoice> chooseEmitter(program::KernelOp kernel);

// Maps, and chains of reductions over the same rows. `op` is the kernel.
EmitTask emitLoops;
ScheduleKernel scheduleLoops;
MayOverwrite loopsMayOverwrite;

// A read or the update of a sliding window. `op` is the map.
EmitTask emitWindow;
ScheduleKernel scheduleWindow;

// A dot or a convolution, with its operands' views and an epilogue.
EmitTask emitTiles;
MayOverwrite tilesMayOverwrite;
EmitTask emitDepthwiseConv;
EmitTask emitSortedSteps;
EmitTask emitIm2col;
EmitTask emitIntegerWinograd;
GetScratch getIntegerWinogradScratch;

// The kernel may also hold the dot and the map that give the scores.
EmitTask emitAttention;
GetScratch getAttentionScratch;

EmitTask emitWinogradInput;
EmitTask emitWinogradOutput;

// Kernels of several stages. `op` is the last.
EmitTask emitSiblings;
EmitTask emitChain;
GetScratch getChainScratch;
EmitTask emitWinogradBands;
GetScratch getWinogradBandsScratch;
MayOverwrite winogradBandsMayOverwrite;

// These kernels hold the op, and a map of its own for any of its operands. A lookup's may also hold
// an epilogue.
EmitTask emitScan;
ScheduleKernel scheduleScan;
EmitTask emitScatter;
ScheduleKernel scheduleScatter;
MayOverwrite scatterMayOverwrite;
EmitTask emitSort;
ScheduleKernel scheduleSort;
EmitTask emitLookup;
ScheduleKernel scheduleLookup;
EmitTask emitForest;
GetScratch getForestScratch;

// The kernel may also hold a map for each operand, and maps that read the results.
EmitTask emitFourier;
ScheduleKernel scheduleFourier;
MayOverwrite fourierMayOverwrite;
GetScratch getFourierScratch;

} // namespace tencast::cpu
