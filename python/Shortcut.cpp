// Tells the calls of a `tencast.jit` function apart, for `_dispatch.py`.
#include "Arrays.h"
#include "Jit.h"

#include <nanobind/stl/vector.h>

namespace tencast::python {
namespace {

/// Gives a key that is equal for two lists of leaves if one program, with its results in one place,
/// serves both. `describeOther` describes what is neither a plain array nor a plain number.
nb::object describeLeaves(const nb::list &leaves, nb::handle jaxArray, nb::handle describeOther) {
  static nb::handle avalName = intern("aval");
  static nb::handle committedName = intern("_committed");
  static nb::handle shardingName = intern("_sharding");
  nb::list key;
  nb::object lastSharding;
  for (nb::handle leaf : leaves) {
    if (leaf.type().is(jaxArray)) {
      key.append(leaf.attr(avalName));
      key.append(leaf.attr(committedName));
      // A sharding is slow to compare and to hash, and most leaves have that of the one before.
      nb::object sharding = leaf.attr(shardingName);
      if (!lastSharding.is_valid() || !sharding.equal(lastSharding))
        key.append(sharding);
      lastSharding = std::move(sharding);
    } else if (PyArray_CheckExact(leaf.ptr())) {
      auto *array = reinterpret_cast<PyArrayObject *>(leaf.ptr());
      key.append(nb::bytes(PyArray_SHAPE(array), PyArray_NDIM(array) * sizeof(npy_intp)));
      key.append(nb::handle(reinterpret_cast<PyObject *>(PyArray_DESCR(array))));
    } else if (PyFloat_CheckExact(leaf.ptr()) || PyLong_CheckExact(leaf.ptr()) ||
               PyBool_Check(leaf.ptr())) {
      key.append(leaf.type());
    } else {
      key.append(describeOther(leaf));
    }
  }
  return stealChecked(PyList_AsTuple(key.ptr()));
}

/// Makes calls that are like an example, and are made with JAX's settings as they were then.
struct Shortcut {
  std::vector<nb::object> readers; ///< Each gives some of the settings.
  nb::object parse;                ///< JAX's `parse_arguments`,
  nb::tuple parseOptions;          ///< and its last three arguments.
  nb::object jaxArray;
  nb::object describeOther;
  nb::object run;
  nb::object unflatten;

  std::vector<nb::object> settings;
  nb::object signature;
  nb::object description; ///< Of the leaves.

  void setExample(nb::object exampleSignature, nb::object exampleDescription) {
    settings.clear();
    for (nb::handle read : readers)
      settings.push_back(read());
    signature = std::move(exampleSignature);
    description = std::move(exampleDescription);
  }

  /// Gives `NotImplemented` for a call of any other kind.
  nb::object call(nb::handle args, const nb::dict &kwargs) const {
    for (size_t i = 0; i < readers.size(); ++i)
      if (!readers[i]().equal(settings.at(i)))
        return nb::not_implemented();
    nb::object parsed = parse(args, kwargs.values(), nb::tuple(kwargs.keys()), parseOptions[0],
                              parseOptions[1], parseOptions[2]);
    auto leaves = nb::cast<nb::list>(parsed[1]);
    if (!parsed[0].equal(signature) ||
        !describeLeaves(leaves, jaxArray, describeOther).equal(description))
      return nb::not_implemented();
    return unflatten(run(leaves));
  }
};

} // namespace

void bindShortcut(nb::module_ &module) {
  module.def("describe_leaves", describeLeaves);
  nb::class_<Shortcut>(module, "Shortcut")
      .def(nb::init<std::vector<nb::object>, nb::object, nb::tuple, nb::object, nb::object,
                    nb::object, nb::object>())
      .def("set_example", &Shortcut::setExample)
      .def("call", &Shortcut::call);
}

} // namespace tencast::python
