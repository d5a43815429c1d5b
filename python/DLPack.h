// Both sides of DLPack, by which libraries hand each other arrays on a GPU.
#pragma once

#include "Arrays.h"

namespace tencast::python {

// DLPack's numbers for kinds of devices.
constexpr int dlpackCpu = 1;
constexpr int dlpackCuda = 2;

struct GpuArray {
  api::Feed asFeed() const;

  api::Tensor tensor;           ///< Its `data` is on the GPU.
  std::vector<int64_t> strides; ///< In bytes. Empty if it is dense.
};

/// The index of the GPU that any library's array is on. Absent for all other objects.
std::optional<int> findGpuIndex(nb::handle object);
/// Has the object's library make it ready on `stream`. The result must be dropped under the GIL.
GpuArray importArray(nb::handle object, uintptr_t stream);

/// What a capsule held, on a GPU or in the host's memory.
struct ImportedArray {
  GpuArray array;
  std::optional<int> gpuIndex;
  int64_t elementBytes = 0;
  bool isReadOnly = false;
};
ImportedArray importCapsule(nb::handle capsule);

/// A capsule, which holds the pointer of a dense array until its consumer is done.
nb::object exportArray(GpuArray array, int gpuIndex, bool isVersioned, bool isCopy);

} // namespace tencast::python
