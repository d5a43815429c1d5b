// Telling which call of a program a thread hook has been handed. The code must announce its calls.
#pragma once

#include "driver/CompilerContext.h"
#include "program/Program.h"

namespace tencast::debug {

/// A call as it runs.
struct RunningCall {
  size_t position; ///< Among the calls of its entry.
  program::CallOp op;
  mlir::Block *body;
  ArrayRef<char *> buffers; ///< For each operand.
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

/// A context that keeps the two programs of what is compiled in it, with their kernels' IR.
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
