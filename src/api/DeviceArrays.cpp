// Finding a GPU, and handling the arrays that stay on it.
#include "api/ComplexFeeds.h"
#include "api/Convert.h"
#include "backends/Backends.h"
#include "bundle/Bundle.h"
#include "session/Staging.h"

namespace tencast::api {

std::string findDeviceFault(const std::string &device) {
  return llvm::toString(findDevice(device).takeError());
}

std::string readBundleDevice(const std::string &path) {
  return bundle::isBundlePath(path) ? unwrap(bundle::readSymbols(path)).device : "";
}

Tensor viewMemory(std::string_view type, std::span<const int64_t> shape, void *data) {
  bool isComplex = parseComplexName(type).has_value();
  if (!isComplex && !parseElementType(type))
    throw Error("no model takes the type " + std::string(type), ErrorKind::BadArgument);
  HostTensor tensor = toHostTensor({.type = type,
                                    .shape = {shape.begin(), shape.end()},
                                    .data = {std::shared_ptr<char>(), static_cast<char *>(data)}});
  check(withKind(ErrorKind::BadArgument,
                 HostTensor::countBytes(tensor.type, tensor.shape).takeError()));
  return toTensor("", std::move(tensor), isComplex);
}

Gpu::Gpu(Device &device) : device(&device) {}

Gpu Gpu::open(int index) {
  Expected<Device &> device = getDevice("cuda:" + std::to_string(index));
  check(device.takeError());
  return Gpu(*device);
}

int Gpu::getIndex() const { return device->getLink()->getIndex(); }
std::string Gpu::getName() const { return device->getName(); }

Stream Gpu::takeStream() const {
  std::shared_ptr<DeviceQueue> queue = unwrap(session::DevicePool::get(*device)->takeQueue());
  return {reinterpret_cast<uintptr_t>(queue->getStream()), queue};
}

Tensor Gpu::allocate(std::string_view type, std::span<const int64_t> shape) const {
  HostTensor wanted = toHostTensor(viewMemory(type, shape, nullptr));
  return toTensor("",
                  unwrap(session::DevicePool::get(*device)->allocate(wanted.type, wanted.shape)),
                  parseComplexName(type).has_value());
}

void Gpu::copyBytes(const Feed &source, const Feed &target) const {
  std::shared_ptr<session::DevicePool> pool = session::DevicePool::get(*device);
  std::shared_ptr<DeviceQueue> queue = unwrap(pool->takeQueue());
  const auto *from = static_cast<const char *>(source.data);
  auto *to = static_cast<char *>(const_cast<void *>(target.data));
  int64_t size = source.shape.front();
  int64_t stride = 1;
  llvm::Error outcome = !source.isOnDevice ? queue->upload(to, from, size)
                        : !target.isOnDevice
                            ? queue->download(to, from, size)
                            : queue->copy(ElementType::UInt8, size, from, stride, to, stride);
  check(llvm::joinErrors(std::move(outcome), queue->wait()));
}

Tensor Gpu::copy(const Feed &array, bool toHost) const {
  std::shared_ptr<session::DevicePool> pool = session::DevicePool::get(*device);
  std::optional<ElementType> part = parseComplexName(array.type);
  PairFeeds pairs;
  Feed source = part ? pairs.split(array, *part) : array;
  return toTensor("", unwrap(copyDeviceFeed(*pool, *unwrap(pool->takeQueue()), source, !toHost)),
                  part.has_value());
}

std::shared_ptr<char> Gpu::lend(std::shared_ptr<char> data) const {
  return session::DevicePool::lend(*device, std::move(data));
}

void Gpu::waitForAll() const { check(device->getLink()->waitForAll()); }

} // namespace tencast::api
