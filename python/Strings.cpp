// Looks strings up in Python's own dictionaries, for which each string keeps its hash.
#include "Strings.h"

#include <nanobind/stl/string.h>

#include <unordered_map>

namespace tencast::python {
namespace {

nb::object decode(std::string_view text) {
  return stealChecked(
      PyUnicode_DecodeUTF8(text.data(), Py_ssize_t(text.size()), "surrogateescape"));
}

/// Dense, and of strings or objects.
nb::object toStringArray(nb::handle value) {
  // NumPy would give a list's strings one width, and make strings of its numbers in its own way.
  bool isPlain = PyList_Check(value.ptr()) || PyTuple_Check(value.ptr());
  nb::object array = stealChecked(
      PyArray_FromAny(value.ptr(), isPlain ? PyArray_DescrFromType(NPY_OBJECT) : nullptr, 0, 0,
                      NPY_ARRAY_CARRAY_RO, nullptr));
  PyArray_Descr *type = PyArray_DESCR(asArray(array));
  if (std::string_view("OUST").find(type->kind) == std::string_view::npos)
    throw BadFeed{"has the type " + nb::cast<std::string>(array.attr("dtype").attr("name")) +
                  ", but strings are expected"};
  return array;
}

} // namespace

std::string getTypeName(nb::handle object) {
  return nb::cast<std::string>(object.type().attr("__name__"));
}

Strings::Strings(const std::vector<std::string> &table) {
  for (const std::string &text : table) {
    nb::int_ index(objects.size());
    indices[objects.emplace_back(decode(text))] = index;
  }
}

int32_t Strings::getIndex(nb::handle object, Others &others) const {
  nb::object string = nb::borrow(object);
  if (!PyUnicode_CheckExact(object.ptr())) {
    if (PyList_Check(object.ptr()) || PyTuple_Check(object.ptr()) || PyArray_Check(object.ptr()))
      throw BadFeed{"holds a " + getTypeName(object) + " in the place of a string"};
    string = stealChecked(PyObject_Str(object.ptr()));
  }
  for (PyObject *known : {indices.ptr(), others.ptr()})
    if (PyObject *index = PyDict_GetItemWithError(known, string.ptr()))
      return int32_t(PyLong_AsLong(index));
  auto index = int32_t(objects.size() + others.size());
  others[string] = index;
  return index;
}

nb::object Strings::toIndices(nb::handle value, Others &others) const {
  nb::object owner = toStringArray(value);
  PyArrayObject *array = asArray(owner);
  nb::object result =
      stealChecked(PyArray_SimpleNew(PyArray_NDIM(array), PyArray_SHAPE(array), NPY_INT32));
  auto *target = static_cast<int32_t *>(PyArray_DATA(asArray(result)));
  bool holdsBytes = PyArray_TYPE(array) == NPY_STRING;
  npy_intp width = PyArray_ITEMSIZE(array);
  auto lookUp = [&](const char *place) {
    nb::object element = stealChecked(PyArray_GETITEM(array, place));
    if (holdsBytes) {
      auto bytes = nb::borrow<nb::bytes>(element);
      element = decode({bytes.c_str(), bytes.size()});
    }
    return getIndex(element, others);
  };
  // Categories repeat, and to make an object of each would cost more than to compare its bytes.
  bool hasOneWidth = holdsBytes || PyArray_TYPE(array) == NPY_UNICODE;
  std::unordered_map<std::string_view, int32_t> seen;
  for (npy_intp i = 0, count = PyArray_SIZE(array); i < count; ++i) {
    const char *place = PyArray_BYTES(array) + i * width;
    if (!hasOneWidth) {
      target[i] = lookUp(place);
      continue;
    }
    auto [known, isNew] = seen.try_emplace({place, size_t(width)});
    if (isNew)
      known->second = lookUp(place);
    target[i] = known->second;
  }
  return result;
}

nb::object Strings::toObjects(PyArrayObject *array, std::span<const nb::handle> others) const {
  // Its elements start as null, which NumPy can free.
  nb::object result =
      stealChecked(PyArray_SimpleNew(PyArray_NDIM(array), PyArray_SHAPE(array), NPY_OBJECT));
  const auto *source = static_cast<const uint32_t *>(PyArray_DATA(array));
  auto **target = static_cast<PyObject **>(PyArray_DATA(asArray(result)));
  for (npy_intp i = 0, count = PyArray_SIZE(array); i < count; ++i) {
    size_t index = source[i];
    if (index >= objects.size() + others.size())
      throw api::Error("no string has the index " + std::to_string(index));
    nb::handle string =
        index < objects.size() ? nb::handle(objects[index]) : others[index - objects.size()];
    target[i] = string.inc_ref().ptr();
  }
  return result;
}

} // namespace tencast::python
