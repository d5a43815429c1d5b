// Chooses among the back ends.
#include "backends/Backends.h"

#include "backends/cpu/CpuBackend.h"

namespace tencast {

std::unique_ptr<Backend> createBackend(const Target &target, const Options &options) {
  return cpu::createBackend(target, options);
}

std::unique_ptr<Backend> createHostBackend(const Target &host) {
  return cpu::createBackend(host, {});
}

void registerBackendDialects(mlir::DialectRegistry &registry) { cpu::registerDialect(registry); }

} // namespace tencast
