// `tencast.DeviceArray`: an output that has stayed on the GPU.
#pragma once

#include "DLPack.h"

namespace tencast::python {

/// Its values are ready on every stream, since a call waits for its kernels.
class DeviceArray {
public:
  /// A foreign array's memory is another library's, which may be using it at any time.
  DeviceArray(api::Gpu gpu, GpuArray array, bool isForeign = false)
      : gpu(gpu), array(std::move(array)), isForeign(isForeign), isLent(isForeign) {}

  static void bind(nb::module_ &module);

  int getGpuIndex() const { return gpu.getIndex(); }
  api::Gpu getGpu() const { return gpu; }
  void *getAddress() const { return array.tensor.data.get(); }
  /// Whoever has its address may write it at any time.
  void markLent() { isLent = true; }
  /// First waits for any other library that may be writing it. `hasWaited` lets the arrays of one
  /// call share that wait.
  GpuArray read(bool *hasWaited = nullptr) const;
  /// A dense copy of some of its elements. The offset and the strides are in bytes.
  DeviceArray copyPart(int64_t offset, std::span<const int64_t> shape,
                       std::vector<int64_t> strides) const;

private:
  GpuArray copy(bool toHost) const;
  nb::object toNumpy() const { return toArray(copy(/*toHost=*/true).tensor); }
  nb::object toCapsule(nb::handle stream, nb::handle maxVersion, nb::handle device,
                       std::optional<bool> mustCopy);

  api::Gpu gpu;
  /// It has strides if it is a window on a cache, whose memory other outputs show too.
  GpuArray array;
  bool isForeign;
  bool isLent;
};

} // namespace tencast::python
