// Chooses among the back ends.
#include "backends/Backends.h"

#include "backends/SmallCpus.h"
#include "backends/cpu/CpuBackend.h"
#include "backends/cpu/CpuDevice.h"
#include "backends/cpu/schedule/Machine.h"
#include "backends/cuda/CudaBackend.h"
#include "backends/cuda/device/CudaDevice.h"

namespace tencast {
namespace {

struct DeviceName {
  bool isGpu = false;
  std::optional<int> index;
  const cuda::Gpu *gpu = nullptr;

  const cuda::Gpu &getGpuOrOldest() const {
    return gpu ? *gpu : cuda::Gpu::getNearest(cuda::Gpu::oldest);
  }
};

Expected<DeviceName> parseDeviceName(llvm::StringRef device) {
  if (device == "cpu")
    return DeviceName();
  llvm::SmallVector<llvm::StringRef> parts;
  device.split(parts, ':');
  llvm::ArrayRef<llvm::StringRef> rest = llvm::ArrayRef(parts).drop_front();
  DeviceName name{.isGpu = true};
  if (uint16_t index = 0; !rest.empty() && !rest.front().getAsInteger(10, index)) {
    name.index = index;
    rest = rest.drop_front();
  }
  if (parts.front() != "cuda" || rest.size() > 1)
    return makeError("there is no device '{0}'; choose cpu, cuda, or cuda with a GPU's number or "
                     "an architecture, as in cuda:1 and cuda:sm_90",
                     device);
  if (!rest.empty()) {
    Expected<const cuda::Gpu &> gpu = cuda::Gpu::get(rest.front());
    TENCAST_CHECK(gpu.takeError());
    name.gpu = &*gpu;
  }
  return name;
}

/// Gives the name its index and its architecture.
Expected<DeviceName> findPresentDevice(llvm::StringRef device) {
  TENCAST_TRY(DeviceName name, parseDeviceName(device));
  if (name.isGpu) {
    name.index = name.index.value_or(0);
    TENCAST_TRY(name.gpu, cuda::matchGpu(*name.index, name.gpu));
  }
  return name;
}

std::string formatGpuName(int index, const cuda::Gpu &gpu) {
  return llvm::formatv("cuda:{0}:{1}", index, gpu.getName());
}

} // namespace

Expected<std::string> resolveDeviceName(llvm::StringRef device) {
  TENCAST_TRY(DeviceName name, parseDeviceName(device));
  return name.isGpu ? "cuda:" + name.getGpuOrOldest().getName() : device.str();
}

bool needsPresentDevice(llvm::StringRef device) {
  std::optional<DeviceName> name = llvm::expectedToOptional(parseDeviceName(device));
  return name && name->index && !name->gpu;
}

Expected<std::string> findDevice(llvm::StringRef device) {
  TENCAST_TRY(DeviceName name, findPresentDevice(device));
  return name.isGpu ? formatGpuName(*name.index, *name.gpu) : device.str();
}

Expected<std::string> placeCode(llvm::StringRef code, llvm::StringRef wanted) {
  TENCAST_TRY(DeviceName compiled, parseDeviceName(code));
  TENCAST_TRY(DeviceName name, parseDeviceName(wanted));
  if ((name.isGpu && !compiled.isGpu) || (name.gpu && name.gpu != compiled.gpu))
    return makeError("a bundle's device was set when it was compiled, and this one's is {0}", code);
  return compiled.isGpu ? formatGpuName(name.index.value_or(0), compiled.getGpuOrOldest())
                        : code.str();
}

std::unique_ptr<Backend> createBackend(const Target &target, const Options &options) {
  DeviceName name = llvm::cantFail(parseDeviceName(options.device));
  return name.isGpu ? cuda::createBackend(target, name.getGpuOrOldest())
                    : cpu::createBackend(target, options);
}

bool isSmallCpu(const Target &target) { return cpu::Machine(target).isSmall(); }

std::unique_ptr<Backend> createHostBackend(const Target &host) {
  return cpu::createBackend(host, {});
}

Expected<Device &> getDevice(llvm::StringRef device) {
  TENCAST_TRY(DeviceName name, findPresentDevice(device));
  return name.isGpu ? cuda::openDevice(*name.index) : getHostDevice();
}

Device &getHostDevice() {
  // A thread may still be in a call while the process exits.
  static auto &device = *new cpu::CpuDevice;
  return device;
}

void registerBackendDialects(mlir::DialectRegistry &registry) {
  cpu::registerDialect(registry);
  cuda::registerDialect(registry);
}

} // namespace tencast
