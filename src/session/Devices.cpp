// Owns the process's devices.
#include "session/Devices.h"

#include "backends/cpu/CpuDevice.h"

namespace tencast::session {

Device &getHostDevice() {
  // A thread may still be in a call while the process exits.
  static auto &device = *new cpu::CpuDevice;
  return device;
}

} // namespace tencast::session
