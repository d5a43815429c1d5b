// Runs a session on the leaves of a call to a `tencast.jit` function, as `_runner.py` has planned.
#include "Arrays.h"
#include "Buffer.h"
#include "Jit.h"
#include "Signals.h"

#include <nanobind/stl/vector.h>

#include <cstring>

namespace tencast::python {
namespace {

/// What compiled code assumes of the memory that it writes.
constexpr uintptr_t outputAlignment = 64;

/// Keeps the memory of a leaf in place. While it does, XLA will not give that memory to a result.
class HeldLeaf {
public:
  /// False if the leaf has no dense row-major buffer.
  bool holdBuffer(nb::handle leaf, api::Feed &feed) {
    if (!buffer.acquire(leaf.ptr()))
      return false;
    feed.shape = buffer.getShape();
    feed.data = buffer.getData();
    return true;
  }

  void holdAsArray(nb::handle leaf, nb::handle dtype, api::Feed &feed) {
    owner = stealChecked(PyArray_FromAny(leaf.ptr(),
                                         reinterpret_cast<PyArray_Descr *>(dtype.inc_ref().ptr()),
                                         0, 0, NPY_ARRAY_CARRAY_RO | NPY_ARRAY_FORCECAST, nullptr));
    auto *array = reinterpret_cast<PyArrayObject *>(owner.ptr());
    feed.shape = {PyArray_SHAPE(array), static_cast<size_t>(PyArray_NDIM(array))};
    feed.data = PyArray_DATA(array);
  }

private:
  Buffer buffer;
  nb::object owner;
};

/// A `_Source` of `_runner.py`, with the session's input.
struct Input {
  Input(api::Port port, nb::handle source)
      : name(std::move(port.name)), type(port.type), leaf(nb::cast<size_t>(source.attr("leaf"))),
        fixed(source.attr("fixed")), dtype(source.attr("dtype")), view(source.attr("view")),
        hasBuffer(nb::cast<bool>(source.attr("has_buffer"))),
        isDeleted(nb::cast<bool>(source.attr("is_deleted"))),
        target(nb::cast<int64_t>(source.attr("target"))) {
    for (const auto &extent : port.shape)
      shape.push_back(std::get<int64_t>(extent));
  }

  std::string name;
  std::string_view type;
  std::vector<int64_t> shape;
  size_t leaf;
  nb::object fixed;
  nb::object dtype;
  nb::object view;
  bool hasBuffer;
  bool isDeleted;
  int64_t target;
};

/// A `_Sink` of `_runner.py`.
struct Output {
  explicit Output(nb::handle sink)
      : aval(sink.attr("aval")), reinterpret(sink.attr("reinterpret")),
        bytes(nb::cast<size_t>(sink.attr("size"))), target(nb::cast<int64_t>(sink.attr("target"))) {
  }

  nb::object aval;
  nb::object reinterpret;
  size_t bytes;
  int64_t target;
};

nb::list makeList(nb::handle item) {
  nb::list list;
  list.append(item);
  return list;
}

class LeafRunner {
public:
  /// `reserve` turns the leaves into the targets, and is None if there are none. `put` is JAX's
  /// `batched_device_put`.
  LeafRunner(nb::object session, const nb::list &sources, const nb::list &sinks, nb::object reserve,
             nb::object put, nb::handle placement)
      : owner(std::move(session)), session(nb::cast<api::Session &>(owner)),
        reserve(std::move(reserve)), put(std::move(put)), sharding(placement.attr("sharding")),
        devices(makeList(placement.attr("device"))), isCommitted(placement.attr("is_committed")) {
    for (api::Port &port : this->session.getInputs())
      inputs.emplace_back(std::move(port), sources[inputs.size()]);
    for (nb::handle sink : sinks)
      outputs.emplace_back(sink);
  }

  nb::list run(const nb::list &leaves) const {
    std::vector<HeldLeaf> held(inputs.size());
    std::vector<api::Feed> feeds = read(leaves, held);
    // Only now, so that a leaf that is both read and donated is copied.
    nb::object targets = reserve.is_none() ? nb::object() : reserve(leaves);
    std::vector<void *> addresses = getAddresses(targets);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].target < 0)
        continue;
      feeds[i].data = addresses.at(inputs[i].target);
      feeds[i].isDonated = reinterpret_cast<uintptr_t>(feeds[i].data) % outputAlignment == 0;
    }

    std::vector<api::Tensor> tensors;
    callInterruptibly(nullptr, [&](api::Interrupter interrupter) {
      tensors = session.run(feeds, interrupter);
      for (size_t i = 0; i < outputs.size(); ++i)
        if (int64_t target = outputs[i].target;
            target >= 0 && tensors[i].data.get() != addresses.at(target))
          std::memcpy(addresses[target], tensors[i].data.get(), outputs[i].bytes);
    });

    for (const Input &input : inputs)
      if (input.isDeleted)
        leaves[input.leaf].attr("delete")();
    nb::list results;
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Output &output = outputs[i];
      nb::object result =
          output.target >= 0 ? targets[output.target] : wrap(output.aval, std::move(tensors[i]));
      results.append(output.reinterpret.is_none() ? result : output.reinterpret(makeList(result)));
    }
    return results;
  }

private:
  /// The feed of an input that is in a target has no data yet.
  std::vector<api::Feed> read(const nb::list &leaves, std::vector<HeldLeaf> &held) const {
    std::vector<api::Feed> feeds(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Input &input = inputs[i];
      feeds[i] = {input.name, input.type, input.shape};
      if (input.target >= 0)
        continue;
      nb::object leaf = input.fixed.is_none() ? leaves[input.leaf] : input.fixed;
      if (!input.hasBuffer || !held[i].holdBuffer(leaf, feeds[i]))
        held[i].holdAsArray(input.view.is_none() ? leaf : input.view(leaf), input.dtype, feeds[i]);
    }
    return feeds;
  }

  static std::vector<void *> getAddresses(nb::handle arrays) {
    static nb::handle method = intern("unsafe_buffer_pointer");
    std::vector<void *> addresses;
    if (arrays.is_valid())
      for (nb::handle array : arrays)
        addresses.push_back(reinterpret_cast<void *>(nb::cast<uintptr_t>(array.attr(method)())));
    return addresses;
  }

  /// As `Placement.put` does.
  nb::object wrap(nb::handle aval, api::Tensor tensor) const {
    return put(aval, sharding, makeList(toArray(std::move(tensor))), devices, isCommitted,
               nb::arg("enable_x64") = true);
  }

  nb::object owner; ///< Of the session.
  api::Session &session;
  std::vector<Input> inputs;
  std::vector<Output> outputs;
  nb::object reserve;
  nb::object put;
  nb::object sharding;
  nb::object devices;
  nb::object isCommitted;
};

} // namespace

void bindLeafRunner(nb::module_ &module) {
  nb::class_<LeafRunner>(module, "LeafRunner")
      .def(nb::init<nb::object, const nb::list &, const nb::list &, nb::object, nb::object,
                    nb::handle>(),
           nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg())
      .def("run", &LeafRunner::run);
}

} // namespace tencast::python
