// Runs a session on the leaves of a call to a `tencast.jit` function, as `_runner.py` has planned.
#include "Arrays.h"
#include "Buffer.h"
#include "JaxArrays.h"
#include "Jit.h"
#include "Reserver.h"
#include "Signals.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstring>
#include <deque>

namespace tencast::python {
namespace {

/// A `_Source` of `_runner.py`.
struct Input {
  explicit Input(nb::handle source)
      : leaf(nb::cast<size_t>(source.attr("leaf"))), bytes(nb::cast<size_t>(source.attr("size"))),
        fixed(source.attr("fixed")), dtype(source.attr("dtype")), layout(source.attr("layout")),
        access(nb::cast<Access>(source.attr("access"))) {}

  enum class Access : uint8_t {
    Converted, ///< By NumPy, which can read any leaf.
    Viewed,    ///< A `jax.Array` on one device, as a NumPy array.
    Buffered,  ///< Such an array, whose type the buffer protocol has.
    Copied,    ///< A small `jax.Array` in the host's memory.
    Donated,   ///< To the reserver.
  };

  bool hasUsualLayout(nb::handle array) const {
    static nb::handle layoutName = intern("_pjrt_layout");
    return layout.is_none() || nb::getattr(array, layoutName).equal(layout);
  }

  size_t leaf;
  size_t bytes;
  nb::object fixed;
  nb::object dtype;
  nb::object layout;
  Access access;
  size_t offset = 0; ///< Of its copy.
};

/// A `_Sink` of `_runner.py`.
struct Output {
  Output(nb::handle sink, nb::handle sharding, bool isCommitted)
      : aval(sink.attr("aval")), reinterpret(sink.attr("reinterpret")),
        type(nb::cast<std::string>(aval.attr("dtype").attr("name"))),
        shape(nb::cast<std::vector<int64_t>>(aval.attr("shape"))),
        bytes(nb::cast<int64_t>(sink.attr("size"))), target(nb::cast<int64_t>(sink.attr("target"))),
        kind(getKindId(aval, sharding, isCommitted)) {}

  nb::object aval;
  nb::object reinterpret;
  std::string type;
  std::vector<int64_t> shape;
  int64_t bytes;
  int64_t target;
  ValueId kind;
};

/// The inputs of one call. Another thread may delete an array, so its memory is held or copied.
/// XLA does not give memory that is held to a result.
class HeldInputs {
public:
  HeldInputs(size_t count, size_t copiedBytes)
      : addresses(count), copies(std::make_unique_for_overwrite<char[]>(copiedBytes)) {}

  /// No other thread may have run since the array at `data` was found not to be deleted.
  const void *copy(const Input &input, const void *data) {
    return std::memcpy(&copies[input.offset], data, input.bytes);
  }

  const void *hold(const Input &input, nb::object leaf) {
    static nb::handle viewName = intern("_single_device_array_to_np_array_did_copy");
    if (input.access == Input::Access::Buffered)
      if (Buffer &buffer = (buffers ? *buffers : buffers.emplace()).emplace_back();
          buffer.acquire(leaf.ptr()))
        return buffer.getData();
    if (input.access == Input::Access::Viewed)
      leaf = leaf.attr(viewName)()[0];
    auto *type = reinterpret_cast<PyArray_Descr *>(input.dtype.inc_ref().ptr());
    owners.push_back(stealChecked(PyArray_FromAny(
        leaf.ptr(), type, 0, 0, NPY_ARRAY_CARRAY_RO | NPY_ARRAY_FORCECAST, nullptr)));
    auto *array = reinterpret_cast<PyArrayObject *>(owners.back().ptr());
    if (size_t(PyArray_NBYTES(array)) != input.bytes)
      throw api::Error("an argument does not have the size that its shape gave");
    return PyArray_DATA(array);
  }

  std::vector<const void *> addresses;

private:
  std::unique_ptr<char[]> copies;
  std::optional<std::deque<Buffer>> buffers; ///< An empty deque would allocate.
  std::vector<nb::object> owners;
};

nb::list makeList(nb::handle item) {
  nb::list list;
  list.append(item);
  return list;
}

class LeafRunner {
public:
  /// `reserver` makes the targets, and is None if there are none. `runOnCopies` takes the calls
  /// whose donated arrays XLA cannot take. `put` is JAX's `batched_device_put`.
  LeafRunner(nb::object session, const nb::list &sources, const nb::list &sinks,
             nb::object reserver, nb::object runOnCopies, nb::object put, nb::handle placement)
      : owners(nb::make_tuple(session, reserver)), session(nb::cast<api::Session &>(session)),
        reserver(nb::cast<Reserver *>(reserver)), runOnCopies(std::move(runOnCopies)),
        put(std::move(put)), sharding(placement.attr("sharding")),
        devices(makeList(placement.attr("device"))),
        isCommitted(nb::cast<bool>(placement.attr("is_committed"))) {
    for (nb::handle source : sources) {
      Input &input = inputs.emplace_back(source);
      if (nb::cast<bool>(source.attr("is_deleted")))
        deleted.push_back(input.leaf);
      if (input.access == Input::Access::Donated)
        donated.push_back(inputs.size() - 1);
      if (constexpr size_t step = alignof(std::max_align_t); input.access == Input::Access::Copied)
        input.offset = std::exchange(copiedBytes, (copiedBytes + input.bytes + step - 1) & -step);
    }
    for (nb::handle sink : sinks)
      outputs.emplace_back(sink, sharding, isCommitted);
  }

  nb::object run(const nb::list &leaves) const {
    nb::list donors;
    if (!collectDonors(leaves, donors))
      return runOnCopies(leaves);
    HeldInputs held(inputs.size(), copiedBytes);
    if (donated.size() < inputs.size())
      read(leaves, held);
    // Only now, so that a leaf that is both read and donated is copied.
    Reservation targets;
    try {
      if (reserver)
        targets = reserver->reserve(donors);
    } catch (const nb::python_error &) {
      // XLA takes all or none. That run meets a deleted array too, and gets JAX's usual message.
      if (std::any_of(donors.begin(), donors.end(), isDeleted))
        return runOnCopies(leaves);
      throw;
    }
    for (size_t i = 0; i < donated.size(); ++i)
      held.addresses[donated[i]] = targets.addresses[i];

    std::vector<void *> addresses(outputs.size());
    std::vector<std::shared_ptr<char>> blocks;
    for (size_t i = 0; i < outputs.size(); ++i)
      addresses[i] = outputs[i].target >= 0
                         ? targets.addresses[outputs[i].target]
                         : blocks.emplace_back(api::allocateOutput(outputs[i].bytes)).get();
    callInterruptibly(nullptr, [&](api::Interrupter interrupter) {
      session.runAt({held.addresses, addresses}, interrupter);
    });

    for (size_t leaf : deleted)
      leaves[leaf].attr("delete")();
    return makeResults(targets, blocks);
  }

private:
  /// False if the donated arrays have a fault that the signature does not tell.
  bool collectDonors(const nb::list &leaves, nb::list &donors) const {
    std::vector<PyObject *> seen;
    seen.reserve(donated.size());
    bool mayRepeat = false;
    for (size_t index : donated) {
      const Input &input = inputs[index];
      nb::object leaf = leaves[input.leaf];
      // An array that is passed twice has been forgotten by the second time.
      if (!forget(leaf)) {
        if (isDeleted(leaf) || !input.hasUsualLayout(leaf))
          return false;
        mayRepeat = true;
      }
      donors.append(leaf);
      seen.push_back(leaf.ptr());
    }
    if (!mayRepeat)
      return true;
    std::ranges::sort(seen);
    return std::ranges::adjacent_find(seen) == seen.end();
  }

  /// It leaves out the inputs that are donated.
  void read(const nb::list &leaves, HeldInputs &held) const {
    std::vector<size_t> unknown;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Input &input = inputs[i];
      if (input.access == Input::Access::Donated)
        continue;
      nb::object leaf = input.fixed.is_none() ? leaves[input.leaf] : input.fixed;
      if (input.access != Input::Access::Copied)
        held.addresses[i] = held.hold(input, std::move(leaf));
      else if (const void *data = recallData(leaf); data && !isDeleted(leaf))
        held.addresses[i] = held.copy(input, data);
      else
        unknown.push_back(i);
    }
    if (!unknown.empty())
      readUnknown(leaves, unknown, held);
  }

  void readUnknown(const nb::list &leaves, std::span<const size_t> unknown,
                   HeldInputs &held) const {
    nb::list arrays;
    for (size_t i : unknown)
      arrays.append(leaves[inputs[i].leaf]);
    // Otherwise NumPy's way to the array that is at fault has JAX's usual message.
    bool areSound = waitUntilReady(arrays);
    for (size_t i : unknown) {
      nb::object leaf = leaves[inputs[i].leaf];
      if (areSound && inputs[i].hasUsualLayout(leaf)) {
        const void *data = askForAddress(leaf);
        held.addresses[i] = held.copy(inputs[i], data);
        notice(leaf, data);
      } else {
        held.addresses[i] = held.hold(inputs[i], std::move(leaf));
      }
    }
  }

  nb::object makeResults(const Reservation &targets,
                         std::vector<std::shared_ptr<char>> &blocks) const {
    nb::object results = stealChecked(PyList_New(std::ssize(outputs)));
    auto block = blocks.begin();
    for (const Output &output : outputs) {
      nb::object result =
          output.target >= 0 ? targets.arrays[output.target] : wrap(output, std::move(*block++));
      if (!output.reinterpret.is_none())
        result = output.reinterpret(makeList(result));
      else if (output.target >= 0)
        remember(result, output.kind, targets.addresses[output.target]);
      PyList_SetItem(results.ptr(), &output - outputs.data(), result.release().ptr());
    }
    return results;
  }

  /// As `Placement.put` does.
  nb::object wrap(const Output &output, std::shared_ptr<char> block) const {
    nb::object array = toArray({"", output.type, output.shape, std::move(block)});
    return put(output.aval, sharding, makeList(array), devices, isCommitted,
               nb::arg("enable_x64") = true);
  }

  nb::object owners; ///< Of the next two.
  api::Session &session;
  Reserver *reserver;
  nb::object runOnCopies;
  nb::object put;
  nb::object sharding;
  nb::object devices;
  bool isCommitted;
  std::vector<Input> inputs;
  std::vector<size_t> donated; ///< Of the inputs. They become the first targets.
  std::vector<size_t> deleted; ///< Of the leaves, after the call.
  size_t copiedBytes = 0;
  std::vector<Output> outputs;
};

} // namespace

void bindLeafRunner(nb::module_ &module) {
  nb::enum_<Input::Access>(module, "Access")
      .value("CONVERTED", Input::Access::Converted)
      .value("VIEWED", Input::Access::Viewed)
      .value("BUFFERED", Input::Access::Buffered)
      .value("COPIED", Input::Access::Copied)
      .value("DONATED", Input::Access::Donated);
  nb::class_<LeafRunner>(module, "LeafRunner")
      .def(nb::init<nb::object, const nb::list &, const nb::list &, nb::object, nb::object,
                    nb::object, nb::handle>(),
           nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg())
      .def("run", &LeafRunner::run);
}

} // namespace tencast::python
