// Stands between compiled code and the caller's callbacks.
#pragma once

#include "backends/Device.h"
#include "support/Callbacks.h"

namespace tencast::session {

/// For one call. It brings a device's arrays to the host and back.
class CallbackBridge {
public:
  /// `queue` is that of the call, and null if the device shares the host's memory.
  CallbackBridge(const Callbacks *callbacks, DeviceQueue *queue)
      : callbacks(callbacks), queue(queue) {}

  void attachTo(tencast_call &call);
  /// What went wrong on the way to a callback, and not in it.
  Error takeError() const;

private:
  static int32_t enter(void *self, int32_t index, void *const *arrays, const int64_t *sizes,
                       int32_t operandCount, int32_t resultCount);
  bool call(int32_t index, CallbackArrays arrays, size_t operandCount) const;
  Expected<bool> callOnCopies(int32_t index, CallbackArrays arrays, size_t operandCount) const;

  const Callbacks *callbacks; ///< Null if the caller has none.
  DeviceQueue *queue;
  std::string problem;
};

} // namespace tencast::session
