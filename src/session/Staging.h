// Copying a call's inputs to a device that cannot use the host's memory, and its outputs back.
#pragma once

#include "backends/Device.h"
#include "support/HostTensor.h"

#include <map>

namespace tencast::session {

/// The host arrays of one call, each of which gets a copy on the device.
class Staging {
public:
  /// State is added as both an input and an output, with the same array.
  void addInput(int64_t slot, const HostTensor &array) { add(slot, array).isInput = true; }
  void addOutput(int64_t slot, const HostTensor &array) { add(slot, array).isOutput = true; }

  /// Places the arrays in `buffer`, which is replaced if it is too small, and copies the inputs
  /// there. Each array's element of `placeholders` becomes its address on the device.
  Error upload(Device &device, DeviceBuffer &buffer,
               llvm::MutableArrayRef<void *> placeholders) const;
  /// Copies the outputs from the same `buffer` to their arrays.
  Error download(Device &device, const DeviceBuffer &buffer) const;

private:
  struct Transfer {
    char *host = nullptr;
    int64_t size = 0;
    int64_t offset = 0; ///< In the buffer.
    bool isInput = false;
    bool isOutput = false;
  };

  Transfer &add(int64_t slot, const HostTensor &array);

  std::map<int64_t, Transfer> transfers; ///< By slot.
  int64_t bufferSize = 0;
};

} // namespace tencast::session
