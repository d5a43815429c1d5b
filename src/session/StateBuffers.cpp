// Copies between dense tensors and arrays that are laid out for a capacity.
#include "session/StateBuffers.h"

namespace tencast::session {
namespace {

/// Visits each contiguous run of a dense tensor: its offset there and in the array, and its bytes.
void forEachRun(const Placeholder &port, const HostTensor &tensor,
                llvm::function_ref<void(int64_t, int64_t, int64_t)> visit) {
  llvm::SmallVector<int64_t, 6> room = tensor.shape;
  for (auto [extent, capacity] : llvm::zip(room, port.capacity))
    extent = capacity.asConstant().value_or(extent);
  size_t outer = room.size();
  int64_t run = getInfo(port.type).bytes;
  int64_t runRoom = run;
  for (; outer > 0 && run == runRoom; --outer) {
    run *= tensor.shape[outer - 1];
    runRoom *= room[outer - 1];
  }
  for (int64_t dense = 0; dense < tensor.getByteSize(); dense += run) {
    int64_t offset = 0;
    int64_t stride = runRoom;
    int64_t rest = dense / run;
    for (size_t axis = outer; axis-- > 0; stride *= room[axis]) {
      offset += rest % tensor.shape[axis] * stride;
      rest /= tensor.shape[axis];
    }
    visit(dense, offset, run);
  }
}

} // namespace

Expected<StateBuffers> StateBuffers::create(const bundle::Loaded &loaded, const Binding &binding,
                                            llvm::MutableArrayRef<void *> placeholders,
                                            OutputMemory &memory) {
  StateBuffers states;
  for (auto [input, feed] : llvm::zip(loaded.getEntry().signature.inputs, binding.inputs)) {
    if (!feed->isDonated || !loaded.symbols.placeholders[input.slot].isState ||
        !input.capacity.empty())
      continue;
    placeholders[input.slot] = const_cast<void *>(feed->data);
    states.donated[input.slot] = borrow(*feed);
  }
  for (auto [slot, symbol] : llvm::enumerate(loaded.symbols.placeholders)) {
    if (!symbol.isState || states.donated.contains(int64_t(slot)))
      continue;
    TENCAST_TRY(HostTensor array,
                memory.allocate(ElementType::UInt8, symbol.size.getConstantTerm()));
    placeholders[slot] = array.data.get();
    states.arrays[int64_t(slot)] = std::move(array);
  }
  if (states.arrays.empty())
    return states;
  for (auto [input, feed] : llvm::zip(loaded.getEntry().signature.inputs, binding.inputs)) {
    auto array = states.arrays.find(input.slot);
    if (array != states.arrays.end())
      forEachRun(input, borrow(*feed), [&](int64_t dense, int64_t offset, int64_t bytes) {
        std::copy_n(static_cast<const char *>(feed->data) + dense, bytes,
                    array->second.data.get() + offset);
      });
  }
  return states;
}

const HostTensor *StateBuffers::find(int64_t slot) const {
  for (const auto *known : {&arrays, &donated})
    if (auto array = known->find(slot); array != known->end())
      return &array->second;
  return nullptr;
}

void StateBuffers::read(const Placeholder &output, HostTensor &tensor) const {
  if (auto array = donated.find(output.slot); array != donated.end())
    tensor.data = array->second.data;
  if (auto array = arrays.find(output.slot); array != arrays.end())
    forEachRun(output, tensor, [&](int64_t dense, int64_t offset, int64_t bytes) {
      std::copy_n(array->second.data.get() + offset, bytes, tensor.data.get() + dense);
    });
}

} // namespace tencast::session
