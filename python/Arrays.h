// Tensors as NumPy arrays. This uses NumPy's own C interface, as the buffer protocol and DLPack
// each cost more than a small model's whole run.
#pragma once

#include "api/Api.h"

#include <nanobind/nanobind.h>

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#define NPY_TARGET_VERSION NPY_1_23_API_VERSION // The oldest that pyproject.toml admits.
#define PY_ARRAY_UNIQUE_SYMBOL tencastNumpyTable
#ifndef TENCAST_HOLDS_NUMPY_TABLE
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

namespace tencast::python {

namespace nb = nanobind;

/// Must come before any other use of NumPy.
void importNumpy();

inline nb::object stealChecked(PyObject *object) {
  if (!object)
    throw nb::python_error();
  return nb::steal(object);
}

/// Names and messages may quote bytes of the model that are not UTF-8.
inline nb::object toStr(std::string_view text) {
  return stealChecked(PyUnicode_DecodeUTF8(text.data(), text.size(), "replace"));
}

/// The name of one of NumPy's usual types. It is empty for any other.
std::string_view findTypeName(int number);

nb::object getDtype(std::string_view name);

/// The array takes over the tensor's memory. With no `strides`, it is dense.
nb::object toArray(api::Tensor tensor, std::span<const int64_t> strides = {});
/// The pointer that `toArray` took over, if `array` is its result, a view of that, or a cache that
/// another library has passed on without copying it. Otherwise null.
const std::shared_ptr<char> *findOutput(PyArrayObject *array);

} // namespace tencast::python
