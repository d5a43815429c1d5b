// All arrays share one buffer, which later calls reuse.
#include "session/Staging.h"

namespace tencast::session {

Staging::Transfer &Staging::add(int64_t slot, const HostTensor &array) {
  auto [found, isNew] =
      transfers.try_emplace(slot, Transfer{array.data.get(), array.getByteSize(), bufferSize});
  if (isNew)
    bufferSize += int64_t(llvm::alignTo(found->second.size, TENCAST_ALIGNMENT));
  return found->second;
}

Error Staging::upload(Device &device, DeviceBuffer &buffer,
                      llvm::MutableArrayRef<void *> placeholders) const {
  if (!buffer.data || buffer.capacity < bufferSize) {
    buffer = {};
    TENCAST_TRY(buffer, device.allocate(bufferSize));
  }
  for (const auto &[slot, transfer] : transfers) {
    char *address = buffer.data.get() + transfer.offset;
    placeholders[slot] = address;
    if (transfer.isInput)
      TENCAST_CHECK(device.copyToDevice(address, transfer.host, transfer.size));
  }
  return Error::success();
}

Error Staging::download(Device &device, const DeviceBuffer &buffer) const {
  for (const Transfer &transfer : llvm::make_second_range(transfers))
    if (transfer.isOutput)
      TENCAST_CHECK(
          device.copyToHost(transfer.host, buffer.data.get() + transfer.offset, transfer.size));
  return Error::success();
}

} // namespace tencast::session
