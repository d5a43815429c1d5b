// Its methods, for Python.
#include "DeviceArray.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

namespace tencast::python {

using namespace nb::literals;

GpuArray DeviceArray::read(bool *hasWaited) const {
  if (isLent && !(hasWaited && std::exchange(*hasWaited, true))) {
    nb::gil_scoped_release release;
    gpu.waitForAll();
  }
  return array;
}

GpuArray DeviceArray::copy(bool toHost) const {
  GpuArray source = read();
  nb::gil_scoped_release release;
  return {gpu.copy(source.asFeed(), toHost)};
}

DeviceArray DeviceArray::copyPart(int64_t offset, std::span<const int64_t> shape,
                                  std::vector<int64_t> strides) const {
  GpuArray part = read();
  part.tensor.shape.assign(shape.begin(), shape.end());
  part.tensor.data = {part.tensor.data, part.tensor.data.get() + offset};
  part.strides = std::move(strides);
  return {gpu, DeviceArray(gpu, std::move(part)).copy(/*toHost=*/false)};
}

nb::object DeviceArray::toCapsule(nb::handle stream, nb::handle maxVersion, nb::handle device,
                                  std::optional<bool> mustCopy) {
  if (!stream.is_none() && !PyLong_Check(stream.ptr()))
    throw nb::type_error("stream must be an integer or None");
  if (!device.is_none() && !device.equal(nb::make_tuple(dlpackCuda, getGpuIndex()))) {
    if (!device.equal(nb::make_tuple(dlpackCpu, 0)) || mustCopy == false)
      throw nb::buffer_error("the array can leave its GPU only as a copy for the CPU");
    nb::object method = toNumpy().attr("__dlpack__");
    return maxVersion.is_none() ? method() : method("max_version"_a = maxVersion);
  }
  bool isVersioned = !maxVersion.is_none() && nb::cast<int>(maxVersion[0]) >= 1;
  // The consumer may write, which must change no other output. So a window gets its own memory.
  if (mustCopy != true && !array.strides.empty()) {
    if (mustCopy == false)
      throw nb::buffer_error("a cache that grows in place can be handed over only as a copy");
    GpuArray own = copy(/*toHost=*/false);
    if (!array.strides.empty()) // Another thread may have been faster.
      array = std::move(own);
  }
  GpuArray lent = mustCopy == true ? copy(/*toHost=*/false) : array;
  isLent |= mustCopy != true;
  if (isForeign && mustCopy != true)
    read(); // Its writer may be on another stream than the consumer.
  else
    lent.tensor.data = gpu.lend(std::move(lent.tensor.data));
  return exportArray(std::move(lent), getGpuIndex(), isVersioned, mustCopy == true);
}

void DeviceArray::bind(nb::module_ &module) {
  auto getShape = [](const DeviceArray &self) {
    return nb::tuple(nb::cast(self.array.tensor.shape));
  };
  auto getDevice = [](const DeviceArray &self) {
    return nb::str("cuda:{}").format(self.getGpuIndex());
  };
  nb::class_<DeviceArray>(module, "DeviceArray",
                          "An output on a GPU. Any library's `from_dlpack` takes it.")
      .def_prop_ro("shape", getShape)
      .def_prop_ro("dtype",
                   [](const DeviceArray &self) { return getDtype(self.array.tensor.type); })
      .def_prop_ro("device", getDevice)
      .def("numpy", &DeviceArray::toNumpy, "A copy in the host's memory.")
      .def(
          "__array__",
          [](const DeviceArray &self, nb::handle dtype, std::optional<bool> copy) {
            if (copy == false)
              throw nb::value_error("an array on a GPU reaches NumPy only as a copy");
            nb::object array = self.toNumpy();
            return dtype.is_none() ? array : array.attr("astype")(dtype, "copy"_a = false);
          },
          "dtype"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack__", &DeviceArray::toCapsule, nb::kw_only(), "stream"_a = nb::none(),
           "max_version"_a = nb::none(), "dl_device"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack_device__",
           [](const DeviceArray &self) { return nb::make_tuple(dlpackCuda, self.getGpuIndex()); })
      .def("__repr__",
           [=](const DeviceArray &self) {
             return nb::str("DeviceArray(shape={}, dtype={}, device='{}')")
                 .format(getShape(self), toStr(self.array.tensor.type), getDevice(self));
           })
      .attr("__module__") = "tencast";
}

} // namespace tencast::python
