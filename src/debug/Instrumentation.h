// Code that is compiled with `announce-calls` hands every kernel call to the thread hook. This maps
// what the hook receives back to the call in the IR and to its buffers.
#pragma once

#include "driver/CompilerContext.h"
#include "program/Program.h"

namespace tencast::debug {

/// A call as it runs.
struct RunningCall {
  size_t position; ///< Among the calls of its entry.
  program::CallOp op;
  mlir::Block *body;
  ArrayRef<char *> buffers; ///< Each operand's address on the device.
  DimValues dims;
};

class InstrumentedProgram {
public:
  explicit InstrumentedProgram(mlir::ModuleOp module);

  ArrayRef<program::CallOp> getCalls() const { return calls; }
  /// `data` is what the hook got for the kernel.
  static size_t getPosition(const void *data);
  RunningCall decode(void *data) const;

private:
  mlir::SymbolTable kernels;
  SmallVector<program::CallOp> calls;
  DimValues slots;
};

/// A compiler context that keeps a copy of the planned IR, with the kernels' bodies, for both the
/// model's program and the one that computes its weights.
class InstrumentingContext : private driver::Observer {
public:
  explicit InstrumentingContext(driver::Observers others);

  driver::CompilerContext context;
  driver::Module module;
  std::optional<InstrumentedProgram> model;
  std::optional<InstrumentedProgram> weights;

private:
  void afterPlanning(Operation *planned) override;
};

} // namespace tencast::debug
