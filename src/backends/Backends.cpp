// Chooses among the back ends.
#include "backends/Backends.h"

#include "backends/cpu/CpuBackend.h"
#include "backends/cpu/CpuDevice.h"

namespace tencast {

std::unique_ptr<Backend> createBackend(const Target &target, const Options &options) {
  return cpu::createBackend(target, options);
}

std::unique_ptr<Backend> createHostBackend(const Target &host) {
  return cpu::createBackend(host, {});
}

Device &getDevice(const Options &) { return getHostDevice(); }

Device &getHostDevice() {
  // A thread may still be in a call while the process exits.
  static auto &device = *new cpu::CpuDevice;
  return device;
}

void registerBackendDialects(mlir::DialectRegistry &registry) { cpu::registerDialect(registry); }

} // namespace tencast
