// What the pipeline asks of a back end. docs/extending.md says how to add one.
#pragma once

#include "options/Options.h"
#include "passes/PassList.h"
#include "llvm/Module.h"

namespace tencast {

/// Compiles for one target. driver/Pipeline.cpp says where each of its passes stands, and why.
///
/// A pass must carry all that it needs among its own options, so that a printed pipeline runs
/// again.
class Backend {
public:
  virtual ~Backend() = default;

  /// Whether kernels run on the host, which can then read their results without a wait.
  virtual bool runsOnHost() const = 0;

  /// Passes that choose the types in which products are computed.
  virtual void addArithmeticPasses(PassList &passes) const = 0;
  /// Passes that choose among algorithms, once layouts are settled.
  virtual void addAlgorithmPasses(PassList &passes) const = 0;
  /// Attaches the schedules that decide how operands lie in memory, and lays those out.
  virtual std::unique_ptr<mlir::Pass> createSchedulePass() const = 0;
  /// Calls `passes::fuse` with this back end's rules for what may fuse.
  virtual std::unique_ptr<mlir::Pass> createFusePass() const = 0;
  /// Passes that join whole kernels, as the stages of larger ones.
  virtual void addStagePasses(PassList &passes) const = 0;

  /// On a program: attaches the other schedules, and has each kernel declare what the planner
  /// needs.
  virtual std::unique_ptr<mlir::Pass> createScheduleKernelsPass() const = 0;
  /// From a planned program to the LLVM dialect. They emit the kernels, and the entry point through
  /// `codegen::emitEntry`. With `announcesCalls`, a tool must be able to watch each call.
  virtual void addCodePasses(PassList &passes, bool announcesCalls) const = 0;
  /// Adds what those passes have left to the bundle's object.
  virtual Error finish(mlir::ModuleOp code, native::Module &object) const = 0;
};

} // namespace tencast
