// Reads an object's memory by the buffer protocol. The stable ABI has that from Python 3.11, which
// JAX needs anyway. But the module must also load in 3.10, so it names none of those functions, and
// calls the type's slots as they would. `nb::ndarray` would cost 0.2 µs more for each array.
#pragma once

#include <nanobind/nanobind.h>

#include <span>

namespace tencast::python {

class Buffer {
public:
  Buffer() = default;
  Buffer(const Buffer &) = delete;
  Buffer &operator=(const Buffer &) = delete;
  ~Buffer() {
    if (!view.owner)
      return;
    if (auto *release = findSlot<void(PyObject *, View *)>(view.owner, releaseSlot))
      release(view.owner, &view);
    Py_DECREF(view.owner);
  }

  /// False if the object has no dense row-major buffer. It may succeed only once.
  bool acquire(PyObject *object) {
    auto *get = findSlot<int(PyObject *, View *, int)>(object, getSlot);
    if (get && get(object, &view, denseWithShape) == 0)
      return true;
    PyErr_Clear();
    view = {};
    return false;
  }

  const void *getData() const { return view.data; }
  std::span<const Py_ssize_t> getShape() const {
    return {view.shape, static_cast<size_t>(view.rank)};
  }

private:
  static constexpr int getSlot = 1;        ///< `Py_bf_getbuffer`
  static constexpr int releaseSlot = 2;    ///< `Py_bf_releasebuffer`
  static constexpr int denseWithShape = 8; ///< `PyBUF_ND`

  /// `Py_buffer`
  struct View {
    void *data;
    PyObject *owner;
    Py_ssize_t bytes;
    Py_ssize_t itemBytes;
    int isReadOnly;
    int rank;
    char *format;
    Py_ssize_t *shape;
    Py_ssize_t *strides;
    Py_ssize_t *suboffsets;
    void *internal;
  };

  template <typename Function>
  static Function *findSlot(PyObject *object, int slot) {
    return reinterpret_cast<Function *>(PyType_GetSlot(Py_TYPE(object), slot));
  }

  View view{};
};

} // namespace tencast::python
