// Reads the data of a kernel, which is as backends/cpu/CpuLauncher.h says.
#include "debug/Instrumentation.h"

#include "codegen/Steps.h"
#include "program/Passes.h"

namespace tencast::debug {

InstrumentedProgram::InstrumentedProgram(mlir::ModuleOp module) : kernels(module) {
  program::EntryOp entry = *module.getOps<program::EntryOp>().begin();
  calls = program::getAll<program::CallOp>(entry);
  slots = codegen::getDimSlots(entry);
}

size_t InstrumentedProgram::getPosition(const void *data) {
  int32_t position = 0;
  std::memcpy(&position, static_cast<char *const *>(data) - 1, sizeof(position));
  return position;
}

RunningCall InstrumentedProgram::decode(void *data) const {
  size_t position = getPosition(data);
  program::CallOp op = calls[position];
  auto *pointers = static_cast<char **>(data);
  DimValues dims;
  for (const auto &[name, slot] : slots)
    dims[name] = reinterpret_cast<const int64_t *>(pointers[op.getNumOperands()])[slot];
  return {position, op, kernels.lookup<program::KernelOp>(op.getKernel()).getBody(),
          ArrayRef(pointers, op.getNumOperands()), std::move(dims)};
}

static driver::Observers append(driver::Observers observers, driver::Observer *last) {
  observers.push_back(last);
  return observers;
}

InstrumentingContext::InstrumentingContext(driver::Observers others)
    : context(append(std::move(others), this)) {}

void InstrumentingContext::afterPlanning(Operation *planned) {
  module = cast<mlir::ModuleOp>(planned->clone());
  model.emplace(module->lookupSymbol<mlir::ModuleOp>(program::modelModule));
  weights.emplace(module->lookupSymbol<mlir::ModuleOp>(program::weightsModule));
}

} // namespace tencast::debug
