// Rotates the windows among a workload's inputs, runs it, and rotates them back.
#include "debug/RingCheck.h"

#include "debug/Comparator.h"

#include <numeric>

namespace tencast::debug {
namespace {

/// Moves the first `count` positions along `axis` to the end.
Error rotateAlong(HostTensor &tensor, int64_t axis, int64_t count) {
  TENCAST_TRY(tensor, tensor.copy());
  int64_t stride = std::reduce(tensor.shape.begin() + axis + 1, tensor.shape.end(),
                               int64_t(getInfo(tensor.type).bytes), std::multiplies());
  int64_t lineSize = tensor.shape[axis] * stride;
  for (int64_t offset = 0; offset < tensor.getByteSize(); offset += lineSize) {
    char *line = tensor.data.get() + offset;
    std::rotate(line, line + count * stride, line + lineSize);
  }
  return Error::success();
}

} // namespace

Expected<bool> agreesAsRings(const Workload &workload, session::Executable &code,
                             ArrayRef<HostTensor> outputs) {
  const bundle::SymbolTable &symbols = code.getSymbols();
  const Signature &signature = code.getSignature();
  Workload rotated = workload;
  SmallVector<int64_t> starts;
  for (const bundle::Window &window : symbols.windows) {
    starts.push_back(symbols.getState(window).shape[window.axis].getConstantTerm() - 1);
    for (auto [port, input] : llvm::zip_equal(signature.inputs, rotated.inputs))
      if (port.slot == window.slot)
        TENCAST_CHECK(rotateAlong(input, window.axis, 1));
  }
  TENCAST_TRY(Tensors results, rotated.run(code, ThreadPool(1), starts.data()));
  for (auto [window, start] : llvm::zip_equal(symbols.windows, starts))
    for (auto [port, result] : llvm::zip_equal(signature.outputs, results))
      if (port.slot == window.slot)
        TENCAST_CHECK(rotateAlong(result, window.axis, start));
  return llvm::all_of_zip(results, outputs, haveSameBits);
}

} // namespace tencast::debug
