// Finds where each array's elements lie.
#include "Feeds.h"

#include "DeviceArray.h"

#include <nanobind/stl/string.h>

namespace tencast::python {
namespace {

std::string_view viewText(nb::handle name) {
  Py_ssize_t size = 0;
  const char *text = PyUnicode_AsUTF8AndSize(name.ptr(), &size);
  if (!text)
    throw nb::python_error();
  return {text, static_cast<size_t>(size)};
}

} // namespace

bool Feeds::borrow(nb::handle object) {
  if (!PyDict_Check(object.ptr()))
    return false;
  size_t first = owners.size();
  feeds.reserve(feeds.size() + PyDict_Size(object.ptr()));
  owners.reserve(2 * feeds.capacity());
  // Converting may run Python code, which may change the dictionary, so list its items first.
  PyObject *key = nullptr;
  PyObject *value = nullptr;
  for (Py_ssize_t position = 0; PyDict_Next(object.ptr(), &position, &key, &value);) {
    if (!PyUnicode_Check(key))
      return false;
    owners.push_back(nb::borrow(key));
    owners.push_back(nb::borrow(value));
  }
  std::vector<int> gpuIndices;
  for (size_t i = first + 1; i < owners.size(); i += 2) {
    if (PyArray_Check(owners[i].ptr()))
      continue;
    std::optional<int> index =
        session && session->getGpu() ? findGpuIndex(owners[i]) : std::nullopt;
    // Python unwraps an `OrtValue`, which asks for outputs on the host.
    if (!index || nb::hasattr(owners[i], "ortvalue_from_numpy"))
      return false;
    gpuIndices.push_back(*index);
  }
  auto index = gpuIndices.begin();
  for (size_t i = first; i < owners.size(); i += 2) {
    if (PyArray_Check(owners[i + 1].ptr()))
      addOnHost(viewText(owners[i]), owners[i + 1]);
    else
      addOnGpu(viewText(owners[i]), owners[i + 1], *index++);
  }
  return true;
}

void Feeds::takeStream() {
  if (std::optional<api::Gpu> gpu = session->getGpu(); gpu && !stream.queue)
    stream = gpu->takeStream();
}

void Feeds::addOnHost(std::string_view name, nb::object &value) {
  auto *array = reinterpret_cast<PyArrayObject *>(value.ptr());
  auto rank = static_cast<size_t>(PyArray_NDIM(array));
  const std::shared_ptr<char> *output = findOutput(array);
  std::span<const int64_t> strides;
  if (!PyArray_ISCARRAY_RO(array)) {
    // NumPy is faster at copying an array whose rows are not contiguous.
    if (session && output && PyArray_ISBEHAVED_RO(array) &&
        PyArray_STRIDE(array, int(rank) - 1) == PyArray_ITEMSIZE(array)) {
      strides = {PyArray_STRIDES(array), rank};
    } else {
      value =
          stealChecked(PyArray_FROM_OF(value.ptr(), NPY_ARRAY_CARRAY_RO | NPY_ARRAY_NOTSWAPPED));
      array = reinterpret_cast<PyArrayObject *>(value.ptr());
      output = nullptr;
    }
  }

  feeds.push_back({.name = name,
                   .type = getTypeName(array),
                   .shape = {PyArray_SHAPE(array), rank},
                   .data = PyArray_DATA(array),
                   .strides = strides,
                   .earlierOutput = output});
}

void Feeds::addOnGpu(std::string_view name, nb::handle value, int index) {
  auto refuse = [&](const std::string &reason) {
    throw api::Error("input '" + std::string(name) + "' is on cuda:" + std::to_string(index) +
                         ", but " + reason,
                     ErrorKind::BadArgument);
  };
  std::optional<api::Gpu> gpu = session->getGpu();
  if (gpu->getIndex() != index)
    refuse("the session runs on cuda:" + std::to_string(gpu->getIndex()) + "; move it there");
  takeStream();
  if (nb::isinstance<DeviceArray>(value)) {
    gpuArrays.push_front(nb::cast<const DeviceArray &>(value).read(&hasWaited));
  } else {
    try {
      gpuArrays.push_front(importArray(value, stream.handle));
    } catch (const api::Error &error) {
      refuse(std::string("DLPack cannot pass it: ") + error.what());
    }
  }
  feeds.push_back(gpuArrays.front().asFeed());
  feeds.back().name = name;
}

std::string_view Feeds::getTypeName(PyArrayObject *array) {
  if (std::string_view name = findTypeName(PyArray_TYPE(array)); !name.empty())
    return name;
  nb::handle dtype(reinterpret_cast<PyObject *>(PyArray_DESCR(array)));
  return otherTypes.emplace_front(nb::cast<std::string>(dtype.attr("name")));
}

} // namespace tencast::python
