// Tensors as NumPy arrays.
#define TENCAST_HOLDS_NUMPY_TABLE
#include "Arrays.h"

#include <algorithm>
#include <unordered_map>

namespace tencast::python {
namespace {

using Owner = std::shared_ptr<char>;
/// Of the capsule that holds an `Owner`.
constexpr const char *ownerName = "tencast.output";

struct NumpyType {
  int number;
  std::string_view name;
};

constexpr NumpyType numpyTypes[] = {
    {NPY_FLOAT32, "float32"},     {NPY_INT64, "int64"},          {NPY_INT32, "int32"},
    {NPY_BOOL, "bool"},           {NPY_FLOAT16, "float16"},      {NPY_FLOAT64, "float64"},
    {NPY_INT8, "int8"},           {NPY_INT16, "int16"},          {NPY_UINT8, "uint8"},
    {NPY_UINT16, "uint16"},       {NPY_UINT32, "uint32"},        {NPY_UINT64, "uint64"},
    {NPY_COMPLEX64, "complex64"}, {NPY_COMPLEX128, "complex128"}};

/// A new reference.
PyArray_Descr *getDescriptor(std::string_view name) {
  const auto *type = std::ranges::find(numpyTypes, name, &NumpyType::name);
  if (type != std::end(numpyTypes))
    return PyArray_DescrFromType(type->number);
  nb::object dtype = nb::module_::import_("tencast._arrays").attr("get_dtype")(toStr(name));
  return reinterpret_cast<PyArray_Descr *>(dtype.release().ptr());
}

/// A key-value cache has at least its rows, their width, and heads or a batch.
constexpr size_t minCacheRank = 3;

/// The outputs that may be caches, by address: an array that has been through PyTorch no longer
/// leads back to its owner. The GIL guards the table, which outlives every array.
std::unordered_map<const void *, const Owner *> &getLivingOutputs() {
  static auto &outputs = *new std::unordered_map<const void *, const Owner *>;
  return outputs;
}

void releaseOutput(void *pointer) noexcept {
  std::unique_ptr<Owner> owner(static_cast<Owner *>(pointer));
  auto &living = getLivingOutputs();
  if (auto found = living.find(owner->get()); found != living.end() && found->second == pointer)
    living.erase(found);
}

} // namespace

void importNumpy() {
  if (_import_array() < 0)
    throw nb::python_error();
}

std::string_view findTypeName(int number) {
  const auto *type = std::ranges::find(numpyTypes, number, &NumpyType::number);
  return type == std::end(numpyTypes) ? std::string_view() : type->name;
}

nb::object getDtype(std::string_view name) {
  return nb::steal(reinterpret_cast<PyObject *>(getDescriptor(name)));
}

nb::object toArray(api::Tensor tensor, std::span<const int64_t> strides) {
  nb::object array = stealChecked(PyArray_NewFromDescr(
      &PyArray_Type, getDescriptor(tensor.type), static_cast<int>(tensor.shape.size()),
      tensor.shape.data(), strides.empty() ? nullptr : strides.data(), tensor.data.get(),
      NPY_ARRAY_CARRAY, nullptr));
  auto *pointer = new Owner(std::move(tensor.data));
  nb::capsule owner(pointer, ownerName, releaseOutput);
  if (tensor.shape.size() >= minCacheRank)
    getLivingOutputs()[pointer->get()] = pointer;
  PyArray_SetBaseObject(reinterpret_cast<PyArrayObject *>(array.ptr()), owner.release().ptr());
  return array;
}

const std::shared_ptr<char> *findOutput(PyArrayObject *array) {
  PyObject *base = PyArray_BASE(array);
  while (base && PyArray_Check(base))
    base = PyArray_BASE(reinterpret_cast<PyArrayObject *>(base));
  if (!base)
    return nullptr;
  if (PyCapsule_IsValid(base, ownerName))
    return static_cast<const Owner *>(PyCapsule_GetPointer(base, ownerName));
  auto found = getLivingOutputs().find(PyArray_DATA(array));
  return found == getLivingOutputs().end() ? nullptr : found->second;
}

} // namespace tencast::python
