// The memory behind an `OrtValue`: a dense NumPy array, or a dense `DeviceArray`.
#include "Values.h"
#include "DeviceArray.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

namespace tencast::python {
namespace {

using namespace nb::literals;

nb::object wrapForeign(api::Tensor tensor, std::optional<int> gpuIndex) {
  if (!gpuIndex)
    return toArray(std::move(tensor));
  return nb::cast(DeviceArray(api::Gpu::open(*gpuIndex), {std::move(tensor)}, /*isForeign=*/true));
}

nb::object viewMemory(std::string_view type, const std::vector<int64_t> &shape, uintptr_t address,
                      std::optional<int> gpuIndex) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): Python has only integers for addresses.
  return wrapForeign(api::viewMemory(type, shape, reinterpret_cast<void *>(address)), gpuIndex);
}

bool isDense(const GpuArray &array, int64_t elementBytes) {
  const std::vector<int64_t> &shape = array.tensor.shape;
  if (std::ranges::count(shape, 0) > 0)
    return true;
  int64_t expected = elementBytes;
  for (size_t axis = array.strides.size(); axis-- > 0; expected *= shape[axis])
    if (shape[axis] != 1 && array.strides[axis] != expected)
      return false;
  return true;
}

nb::tuple takeCapsule(nb::handle capsule) {
  ImportedArray imported = importCapsule(capsule);
  if (!isDense(imported.array, imported.elementBytes))
    throw api::Error("it is not contiguous");
  return nb::make_tuple(wrapForeign(std::move(imported.array.tensor), imported.gpuIndex),
                        imported.isReadOnly);
}

void *getAddress(nb::handle array) {
  return PyArray_Check(array.ptr()) ? PyArray_DATA(reinterpret_cast<PyArrayObject *>(array.ptr()))
                                    : nb::cast<const DeviceArray &>(array).getAddress();
}

/// One of the two is on a GPU.
void copyBytes(nb::handle source, nb::handle target, int64_t size) {
  std::optional<api::Gpu> gpu;
  auto describe = [&](nb::handle array) {
    api::Feed bytes{.type = "uint8", .shape = {&size, 1}, .data = getAddress(array)};
    if (nb::isinstance<DeviceArray>(array)) {
      const auto &onGpu = nb::cast<const DeviceArray &>(array);
      onGpu.read();
      gpu = onGpu.getGpu();
      bytes.isOnDevice = true;
    }
    return bytes;
  };
  api::Feed from = describe(source);
  api::Feed to = describe(target);
  if (!gpu)
    throw nb::type_error("neither array is on a GPU");
  nb::gil_scoped_release release;
  gpu->copyBytes(from, to);
}

} // namespace

void bindValues(nb::module_ &module) {
  module.def("view_memory", viewMemory, "type"_a, "shape"_a, "address"_a, "gpu"_a.none());
  module.def("take_capsule", takeCapsule, nb::arg().none());
  module.def("get_address",
             [](nb::handle array) { return reinterpret_cast<uintptr_t>(getAddress(array)); });
  module.def("mark_lent", &DeviceArray::markLent);
  module.def("copy_bytes", copyBytes);
  module.def("allocate_on_gpu",
             [](std::string_view type, const std::vector<int64_t> &shape, int index) {
               api::Gpu gpu = api::Gpu::open(index);
               return DeviceArray(gpu, {gpu.allocate(type, shape)});
             });
}

} // namespace tencast::python
