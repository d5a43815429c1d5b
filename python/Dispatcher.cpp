// Tells the calls of a `tencast.jit` function apart, for `_dispatch.py`.
#include "Arrays.h"
#include "JaxArrays.h"
#include "Jit.h"

#include <nanobind/stl/vector.h>

#include <algorithm>

namespace tencast::python {
namespace {

/// Further signatures are found by Python, which takes a few microseconds longer.
constexpr size_t maxShortcuts = 16;

/// Equal for two lists of leaves if one program, with its results in one place, serves both.
using Description = std::vector<int64_t>;

/// A leaf's description starts with one of these, or else it is a `ValueId` alone.
enum LeafTag : int8_t { PythonFloat = -1, PythonInt = -2, PythonBool = -3, NumpyArray = -4 };

void describeNumpy(PyArray_Descr *type, std::span<const npy_intp> shape, Description &words) {
  bool isUsual = PyTypeNum_ISNUMBER(type->type_num) && PyArray_ISNBO(type->byteorder);
  words.push_back(NumpyArray);
  words.push_back(isUsual ? -1 - type->type_num : getValueId(reinterpret_cast<PyObject *>(type)));
  words.push_back(std::ssize(shape));
  words.insert(words.end(), shape.begin(), shape.end());
}

/// Makes the calls that are like an earlier one, and have JAX's settings as they were then.
struct Shortcut {
  nb::object settings;
  nb::object signature; ///< The pytrees' structure, and the static arguments.
  Description description;
  nb::object run;
  nb::object unflatten;
};

/// The base of a callable class, whose method `_dispatch` takes the calls that have no shortcut.
class Dispatcher {
public:
  /// Each of the `readers` gives some of the settings. `parse` is JAX's `parse_arguments`, and
  /// `parseOptions` its last three arguments. `describeOther` gives a hashable value for a leaf
  /// that is neither a plain array nor a plain number.
  Dispatcher(std::vector<nb::object> readers, nb::object parse, const nb::tuple &parseOptions,
             nb::object describeOther)
      : readers(std::move(readers)), parse(std::move(parse)), staticNumbers(parseOptions[0]),
        staticNames(parseOptions[1]), registry(parseOptions[2]),
        describeOther(std::move(describeOther)) {}

  static nb::object call(nb::pointer_and_handle<Dispatcher> self, const nb::args &args,
                         const nb::kwargs &kwargs) {
    static nb::handle dispatchName = intern("_dispatch");
    nb::object leaves;
    std::shared_ptr<const Shortcut> shortcut;
    try {
      shortcut = self.p->find(args, kwargs, leaves);
    } catch (nb::python_error &error) {
      // `_dispatch` meets the same error, and explains it.
      if (!error.matches(PyExc_Exception))
        throw;
    }
    return shortcut ? shortcut->unflatten(shortcut->run(leaves))
                    : self.h.attr(dispatchName)(args, kwargs);
  }

  /// The signature and the leaves.
  nb::object parseArguments(nb::handle args, const nb::dict &kwargs) const {
    nb::tuple none;
    if (kwargs.empty())
      return parse(args, none, none, staticNumbers, staticNames, registry);
    return parse(args, kwargs.values(), nb::tuple(kwargs.keys()), staticNumbers, staticNames,
                 registry);
  }

  nb::bytes describeAsBytes(const nb::list &leaves) const {
    Description words = describe(leaves);
    return nb::bytes(words.data(), words.size() * sizeof(int64_t));
  }

  void addShortcut(nb::object signature, const nb::list &leaves, nb::object run,
                   nb::object unflatten) {
    auto added =
        std::make_shared<const Shortcut>(readSettings(), std::move(signature), describe(leaves),
                                         std::move(run), std::move(unflatten));
    auto longer = std::make_shared<Shortcuts>(1, std::move(added));
    std::copy_n(shortcuts->begin(), std::min(shortcuts->size(), maxShortcuts - 1),
                std::back_inserter(*longer));
    shortcuts = std::move(longer);
  }

  void dropShortcuts() { shortcuts = std::make_shared<Shortcuts>(); }

private:
  using Shortcuts = std::vector<std::shared_ptr<const Shortcut>>;

  nb::object readSettings() const {
    nb::object settings = stealChecked(PyTuple_New(std::ssize(readers)));
    for (Py_ssize_t i = 0; i < std::ssize(readers); ++i)
      PyTuple_SetItem(settings.ptr(), i, readers[i]().release().ptr());
    return settings;
  }

  Description describe(const nb::list &leaves) const {
    Description words;
    words.reserve(leaves.size());
    for (nb::handle leaf : leaves) {
      PyObject *object = leaf.ptr();
      if (isJaxArray(leaf)) {
        words.push_back(getKindId(leaf));
      } else if (PyArray_CheckExact(object)) {
        auto *array = reinterpret_cast<PyArrayObject *>(object);
        describeNumpy(PyArray_DESCR(array), {PyArray_SHAPE(array), size_t(PyArray_NDIM(array))},
                      words);
      } else if (PyFloat_CheckExact(object)) {
        words.push_back(PythonFloat);
      } else if (PyLong_CheckExact(object)) {
        words.push_back(PythonInt);
      } else if (PyBool_Check(object)) {
        words.push_back(PythonBool);
      } else if (PyArray_IsScalar(object, Generic)) {
        nb::object type =
            stealChecked(reinterpret_cast<PyObject *>(PyArray_DescrFromScalar(object)));
        describeNumpy(reinterpret_cast<PyArray_Descr *>(type.ptr()), {}, words);
      } else {
        words.push_back(getValueId(describeOther(leaf)));
      }
    }
    return words;
  }

  /// Null if there is none. Otherwise it sets `leaves`.
  std::shared_ptr<const Shortcut> find(nb::handle args, const nb::dict &kwargs,
                                       nb::object &leaves) const {
    // Any comparison may let another thread replace the list.
    std::shared_ptr<const Shortcuts> all = shortcuts;
    nb::object settings = readSettings();
    // Under a transformation none has these settings, and the leaves are not worth a look.
    auto first =
        std::ranges::find_if(*all, [&](auto &one) { return one->settings.equal(settings); });
    if (first == all->end())
      return nullptr;
    nb::object parsed = parseArguments(args, kwargs);
    nb::object signature = parsed[0];
    leaves = parsed[1];
    Description description = describe(nb::borrow<nb::list>(leaves));
    auto found = std::find_if(first, all->end(), [&](auto &one) {
      return one->description == description && one->signature.equal(signature) &&
             (one == *first || one->settings.equal(settings));
    });
    return found == all->end() ? nullptr : *found;
  }

  std::vector<nb::object> readers;
  nb::object parse;
  nb::object staticNumbers;
  nb::object staticNames;
  nb::object registry;
  nb::object describeOther;
  std::shared_ptr<const Shortcuts> shortcuts = std::make_shared<Shortcuts>(); ///< Newest first.
};

} // namespace

void bindDispatcher(nb::module_ &module) {
  nb::class_<Dispatcher>(module, "Dispatcher")
      .def(nb::init<std::vector<nb::object>, nb::object, const nb::tuple &, nb::object>())
      .def("__call__", &Dispatcher::call)
      .def("_parse", &Dispatcher::parseArguments)
      .def("_describe", &Dispatcher::describeAsBytes)
      .def("_add_shortcut", &Dispatcher::addShortcut)
      .def("_drop_shortcuts", &Dispatcher::dropShortcuts);
}

} // namespace tencast::python
