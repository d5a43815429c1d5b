// Arrays of strings as arrays of indices, and back.
#pragma once

#include "Arrays.h"

namespace tencast::python {

/// A model's table of strings, as Python's objects.
class Strings {
public:
  explicit Strings(const std::vector<std::string> &table);

  /// The strings that one call is fed, and that the table lacks, with their indices.
  using Others = nb::dict;

  /// As in ONNX Runtime, an object of another type stands for its `str()`.
  int32_t getIndex(nb::handle object, Others &others) const;
  /// An int32 array, from anything of which NumPy makes an array of strings or objects.
  nb::object toIndices(nb::handle value, Others &others) const;
  /// An array of objects. `others` are the keys of the call's `Others`.
  nb::object toObjects(PyArrayObject *indices, std::span<const nb::handle> others = {}) const;
  nb::handle get(int64_t index) const { return objects.at(index); }

private:
  std::vector<nb::object> objects;
  nb::dict indices;
};

/// Why a value cannot be fed, as the end of a sentence about it.
struct BadFeed {
  std::string problem;
};

std::string getTypeName(nb::handle object);

inline PyArrayObject *asArray(nb::handle array) {
  return reinterpret_cast<PyArrayObject *>(array.ptr());
}

} // namespace tencast::python
