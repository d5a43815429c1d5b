// Hands a callback its arrays in the host's memory.
#include "session/CallbackBridge.h"

#include "support/FloatMode.h"
#include "support/HostTensor.h"

namespace tencast::session {

void CallbackBridge::attachTo(tencast_call &call) {
  call.callback = enter;
  call.callback_context = this;
}

Error CallbackBridge::takeError() const {
  return problem.empty() ? Error::success() : llvm::createStringError(problem);
}

int32_t CallbackBridge::enter(void *self, int32_t index, void *const *arrays, const int64_t *sizes,
                              int32_t operandCount, int32_t resultCount) {
  auto &bridge = *static_cast<CallbackBridge *>(self);
  if (!bridge.callbacks) {
    bridge.problem = "the model calls back into Python, which only tencast.jit can do";
    return 1;
  }
  llvm::SmallVector<std::span<char>, 8> bytes;
  for (int32_t place = 0; place < operandCount + resultCount; ++place)
    bytes.emplace_back(static_cast<char *>(arrays[place]), size_t(sizes[place]));
  Expected<bool> succeeded = bridge.queue ? bridge.callOnCopies(index, bytes, operandCount)
                                          : bridge.call(index, bytes, operandCount);
  if (succeeded)
    return !*succeeded;
  bridge.problem = toString(succeeded.takeError());
  return 1;
}

bool CallbackBridge::call(int32_t index, CallbackArrays arrays, size_t operandCount) const {
  DefaultFloatMode mode;
  return (*callbacks)(index, arrays.first(operandCount), arrays.subspan(operandCount));
}

Expected<bool> CallbackBridge::callOnCopies(int32_t index, CallbackArrays arrays,
                                            size_t operandCount) const {
  std::vector<HostTensor> owners;
  std::vector<std::span<char>> copies;
  for (std::span<char> array : arrays) {
    TENCAST_TRY(owners.emplace_back(), HostTensor::allocate(ElementType::UInt8, std::ssize(array)));
    copies.emplace_back(owners.back().data.get(), array.size());
  }
  // The copies must outlive what is on the queue, even after a failure.
  auto transfer = [&](size_t first, size_t end, bool toHost) {
    Error error = Error::success();
    for (size_t place = first; !error && place < end; ++place)
      if (int64_t size = std::ssize(arrays[place]); size > 0)
        error = toHost ? queue->download(copies[place].data(), arrays[place].data(), size)
                       : queue->upload(arrays[place].data(), copies[place].data(), size);
    return llvm::joinErrors(std::move(error), queue->wait());
  };
  TENCAST_CHECK(transfer(0, operandCount, /*toHost=*/true));
  if (!call(index, copies, operandCount))
    return false;
  TENCAST_CHECK(transfer(operandCount, arrays.size(), /*toHost=*/false));
  return true;
}

} // namespace tencast::session
