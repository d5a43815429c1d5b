// `tencast._native`: sessions, with NumPy arrays for tensors. It uses NumPy's own C interface, as
// the buffer protocol and DLPack each cost more than a small model's whole run.
#include "api/Api.h"

#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

#include <algorithm>
#include <forward_list>

#include <pthread.h>

namespace nb = nanobind;
namespace api = tencast::api;
using namespace nb::literals;

namespace {

struct NumpyType {
  int number;
  std::string_view name;
};

constexpr NumpyType numpyTypes[] = {
    {NPY_FLOAT32, "float32"}, {NPY_INT64, "int64"},     {NPY_INT32, "int32"},
    {NPY_BOOL, "bool"},       {NPY_FLOAT16, "float16"}, {NPY_FLOAT64, "float64"},
    {NPY_INT8, "int8"},       {NPY_INT16, "int16"},     {NPY_UINT8, "uint8"},
    {NPY_UINT16, "uint16"},   {NPY_UINT32, "uint32"},   {NPY_UINT64, "uint64"}};

/// Marks the arrays that calls give.
constexpr const char *capsuleName = "tencast.output";

nb::object stealChecked(PyObject *object) {
  if (!object)
    throw nb::python_error();
  return nb::steal(object);
}

/// Names and messages may quote bytes of the model that are not UTF-8.
nb::object toStr(std::string_view text) {
  return stealChecked(PyUnicode_DecodeUTF8(text.data(), text.size(), "replace"));
}

/// The entries of a dictionary of arrays, kept alive and in place while the GIL is released.
class Feeds {
public:
  /// False, unless `object` is a dict from strings to arrays.
  bool borrow(nb::handle object) {
    if (!PyDict_Check(object.ptr()))
      return false;
    feeds.reserve(PyDict_Size(object.ptr()));
    owners.reserve(2 * feeds.capacity());
    // Converting may run Python code, which may change the dictionary, so list its items first.
    PyObject *key = nullptr;
    PyObject *value = nullptr;
    for (Py_ssize_t position = 0; PyDict_Next(object.ptr(), &position, &key, &value);) {
      if (!PyUnicode_Check(key) || !PyArray_Check(value))
        return false;
      owners.push_back(nb::borrow(key));
      owners.push_back(nb::borrow(value));
    }
    for (size_t i = 0; i < owners.size(); i += 2)
      add(owners[i], owners[i + 1]);
    return true;
  }

  std::span<const api::Feed> get() const { return feeds; }

  /// Lets the call write the outputs of earlier calls that no one else can see. Each view of an
  /// output refers to it.
  void donate() {
    constexpr Py_ssize_t ownReferences = 2; // The dictionary's, and that of `owners`.
    for (size_t i = 0; i < feeds.size(); ++i) {
      nb::handle array = owners[2 * i + 1];
      PyObject *base = PyArray_BASE(reinterpret_cast<PyArrayObject *>(array.ptr()));
      feeds[i].isDonated = Py_REFCNT(array.ptr()) == ownReferences &&
                           PyCapsule_IsValid(base, capsuleName) &&
                           PyArray_SIZE(reinterpret_cast<PyArrayObject *>(array.ptr())) > 0;
      if (feeds[i].isDonated)
        donated.emplace(feeds[i].data, array);
    }
  }

  /// The donated array that holds an output, or null.
  nb::handle findDonated(const api::Tensor &output) const {
    auto found = donated.find(output.data.get());
    return found == donated.end() ? nb::handle() : found->second;
  }

private:
  void add(nb::handle name, nb::object &value) {
    auto *array = reinterpret_cast<PyArrayObject *>(value.ptr());
    if (!PyArray_ISCARRAY_RO(array)) {
      value =
          stealChecked(PyArray_FROM_OF(value.ptr(), NPY_ARRAY_CARRAY_RO | NPY_ARRAY_NOTSWAPPED));
      array = reinterpret_cast<PyArrayObject *>(value.ptr());
    }
    Py_ssize_t size = 0;
    const char *text = PyUnicode_AsUTF8AndSize(name.ptr(), &size);
    if (!text)
      throw nb::python_error();
    feeds.push_back({{text, static_cast<size_t>(size)},
                     getTypeName(array),
                     {PyArray_SHAPE(array), static_cast<size_t>(PyArray_NDIM(array))},
                     PyArray_DATA(array)});
  }

  std::string_view getTypeName(PyArrayObject *array) {
    const auto *type = std::ranges::find(numpyTypes, PyArray_TYPE(array), &NumpyType::number);
    if (type != std::end(numpyTypes))
      return type->name;
    nb::handle dtype(reinterpret_cast<PyObject *>(PyArray_DESCR(array)));
    return otherTypes.emplace_front(nb::cast<std::string>(dtype.attr("name")));
  }

  std::vector<api::Feed> feeds;
  std::vector<nb::object> owners;
  std::forward_list<std::string> otherTypes;
  std::map<const void *, nb::handle> donated;
};

/// A new reference.
PyArray_Descr *getDescriptor(std::string_view name) {
  const auto *type = std::ranges::find(numpyTypes, name, &NumpyType::name);
  if (type != std::end(numpyTypes))
    return PyArray_DescrFromType(type->number);
  nb::object dtype = nb::module_::import_("tencast._arrays").attr("get_dtype")(toStr(name));
  return reinterpret_cast<PyArray_Descr *>(dtype.release().ptr());
}

/// Each array takes over its tensor's memory.
nb::list toArrays(std::vector<api::Tensor> tensors, const Feeds &feeds) {
  using Owner = std::shared_ptr<char>;
  nb::list arrays;
  for (api::Tensor &tensor : tensors) {
    if (nb::handle array = feeds.findDonated(tensor)) {
      arrays.append(array);
      continue;
    }
    nb::object array = stealChecked(PyArray_NewFromDescr(
        &PyArray_Type, getDescriptor(tensor.type), static_cast<int>(tensor.shape.size()),
        tensor.shape.data(), nullptr, tensor.data.get(), NPY_ARRAY_CARRAY, nullptr));
    nb::capsule owner(new Owner(std::move(tensor.data)), capsuleName,
                      [](void *owner) noexcept { delete static_cast<Owner *>(owner); });
    auto *output = reinterpret_cast<PyArrayObject *>(array.ptr());
    PyArray_SetBaseObject(output, owner.release().ptr());
    arrays.append(array);
  }
  return arrays;
}

using Flag = std::atomic<bool>;

/// The only thread on which Python handles signals.
unsigned long mainThread = 0;

bool runSignalHandlers() {
  nb::gil_scoped_acquire acquire;
  return PyErr_CheckSignals() != 0;
}

/// Calls `work` without the GIL. It ends early if `flag`, which may be null, is set, or if the
/// handler of a signal raises an exception.
template <typename Work>
void callInterruptibly(const Flag *flag, Work work) {
  bool isMain = PyThread_get_thread_ident() == mainThread;
  try {
    nb::gil_scoped_release release;
    work(api::Interrupter{flag, isMain ? runSignalHandlers : nullptr});
  } catch (const api::Error &) {
    if (PyErr_Occurred())
      throw nb::python_error();
    if (flag && *flag)
      throw api::Error(
          "the call was ended, because the terminate or cancellation flag of its options is set");
    throw;
  }
}

/// Calls `run` without the GIL. Gives None if the feeds must first be turned into arrays.
template <typename Run>
nb::object callWithFeeds(nb::handle object, const Flag *flag, Run run, bool donates = false) {
  Feeds feeds;
  if (!feeds.borrow(object))
    return nb::none();
  if (donates)
    feeds.donate();
  std::vector<api::Tensor> outputs;
  callInterruptibly(flag,
                    [&](api::Interrupter interrupter) { outputs = run(feeds.get(), interrupter); });
  return toArrays(std::move(outputs), feeds);
}

nb::list toTuples(const std::vector<api::Port> &ports) {
  nb::list tuples;
  for (const api::Port &port : ports) {
    nb::list shape;
    for (const auto &extent : port.shape)
      if (const auto *name = std::get_if<std::string>(&extent))
        shape.append(toStr(*name));
      else
        shape.append(std::get<int64_t>(extent));
    tuples.append(nb::make_tuple(toStr(port.name), toStr(port.type), shape));
  }
  return tuples;
}

nb::tuple toTuple(const api::Metadata &metadata) {
  nb::list texts;
  for (const std::string &text : metadata.texts)
    texts.append(toStr(text));
  nb::dict properties;
  for (const auto &[key, value] : metadata.properties)
    properties[toStr(key)] = toStr(value);
  return nb::make_tuple(texts, metadata.version, properties);
}

api::Location toLocation(const nb::bytes &model, bool isPath) {
  return {{model.c_str(), model.size()}, isPath};
}

/// The constants come in two dictionaries: those given as text, and those given as arrays.
void openSession(api::Session *self, const nb::bytes &model, bool isPath, int64_t threads,
                 decltype(api::Options::dims) dims, std::map<std::string, int64_t> dimsIfPresent,
                 const std::map<std::string, std::string> &literals, nb::handle arrays,
                 std::vector<std::string> outputs, std::string entry, bool usesWinograd,
                 std::string precision, std::string weights, const nb::bytes &calibration,
                 std::vector<std::string> floatNodes, decltype(api::Options::aliases) aliases,
                 std::string regalloc, const nb::bytes &policy, bool usesCache, const Flag *cancel,
                 nb::handle warnings) {
  api::Options options{.dims = std::move(dims),
                       .dimsIfPresent = std::move(dimsIfPresent),
                       .constants = {literals.begin(), literals.end()},
                       .outputs = std::move(outputs),
                       .precision = std::move(precision),
                       .weights = std::move(weights),
                       .calibration = {calibration.c_str(), calibration.size()},
                       .floatNodes = std::move(floatNodes),
                       .aliases = std::move(aliases),
                       .usesWinograd = usesWinograd,
                       .regalloc = std::move(regalloc),
                       .policy = {policy.c_str(), policy.size()},
                       .entry = std::move(entry),
                       .threads = threads,
                       .usesCache = usesCache};
  Feeds feeds;
  if (!feeds.borrow(arrays))
    throw nb::type_error("the constants must be arrays");
  for (const api::Feed &feed : feeds.get()) {
    std::shared_ptr<char> borrowed(static_cast<char *>(const_cast<void *>(feed.data)),
                                   [](char *) {});
    options.constants[std::string(feed.name)] =
        api::Tensor{.type = feed.type,
                    .shape = {feed.shape.begin(), feed.shape.end()},
                    .data = std::move(borrowed)};
  }
  options.warn = [&](const std::string &message) {
    nb::gil_scoped_acquire acquire;
    if (!warnings.is_none())
      warnings.attr("append")(message);
  };
  api::Location location = toLocation(model, isPath);
  callInterruptibly(cancel, [&](api::Interrupter interrupter) {
    new (self) api::Session(location, options, interrupter);
  });
}

void translateError(const std::exception_ptr &exception, void *type) {
  try {
    std::rethrow_exception(exception);
  } catch (const api::Error &error) {
    PyErr_SetObject(static_cast<PyObject *>(type), toStr(error.what()).ptr());
  }
}

} // namespace

NB_MODULE(_native, module) {
  if (_import_array() < 0)
    throw nb::python_error();
  // A daemon thread may still hold a session when Python exits, which is no leak.
  nb::set_leak_warnings(false);

  module.attr("version") = api::getVersion();
  module.attr("Error") = stealChecked(PyErr_NewExceptionWithDoc(
      "tencast.Error", "A model, a bundle, an option or an input that cannot be used.",
      PyExc_RuntimeError, nullptr));
  nb::register_exception_translator(translateError, module.attr("Error").inc_ref().ptr());

  mainThread = nb::cast<unsigned long>(
      nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  pthread_atfork(nullptr, nullptr, [] { mainThread = PyThread_get_thread_ident(); });

  nb::class_<Flag>(module, "Flag")
      .def(nb::init<>())
      .def_prop_rw(
          "is_set", [](const Flag &self) { return self.load(); },
          [](Flag &self, bool value) { self = value; })
      .def("__getstate__", [](const Flag &self) { return nb::make_tuple(self.load()); })
      .def("__setstate__",
           [](Flag *self, const nb::tuple &state) { new (self) Flag(nb::cast<bool>(state[0])); });

  nb::class_<api::Session>(module, "Session")
      .def("__init__", openSession, "model"_a, "is_path"_a, "threads"_a, "dims"_a,
           "dims_if_present"_a, "literals"_a, "arrays"_a, "outputs"_a, "entry"_a, "winograd"_a,
           "precision"_a, "weights"_a, "calibration"_a, "float_nodes"_a, "aliases"_a, "regalloc"_a,
           "policy"_a, "cache"_a = false, "cancel"_a = nb::none(), "warnings"_a = nb::none())
      .def("inputs", [](const api::Session &self) { return toTuples(self.getInputs()); })
      .def("outputs", [](const api::Session &self) { return toTuples(self.getOutputs()); })
      .def("overridable", [](const api::Session &self) { return toTuples(self.getOverridable()); })
      .def("metadata", [](const api::Session &self) { return toTuple(self.getMetadata()); })
      .def("threads", &api::Session::getThreadCount)
      .def("compilations", &api::Session::getCompilationCount)
      .def("cache_hits", &api::Session::getCacheHitCount)
      .def(
          "run",
          [](api::Session &self, nb::handle feeds, const Flag *terminate) {
            return callWithFeeds(feeds, terminate, std::bind_front(&api::Session::run, &self));
          },
          nb::arg().none(), nb::arg().none() = nb::none())
      .def("run_donating", [](api::Session &self, nb::handle feeds) {
        return callWithFeeds(feeds, nullptr, std::bind_front(&api::Session::run, &self),
                             /*donates=*/true);
      });

  module.def("operators", &api::listOperators);
  module.def("ports", [](const nb::bytes &model, bool isPath) {
    api::Location location = toLocation(model, isPath);
    std::pair<std::vector<api::Port>, std::vector<api::Port>> ports;
    callInterruptibly(nullptr, [&](api::Interrupter interrupter) {
      ports = api::listPorts(location, interrupter);
    });
    return nb::make_tuple(toTuples(ports.first), toTuples(ports.second));
  });
  if (nb::object python = nb::module_::import_("sys").attr("executable"); !python.is_none()) {
    nb::bytes path(nb::module_::import_("os").attr("fsencode")(python));
    api::setPython({path.c_str(), path.size()});
  }
  module.def("interpret", [](const nb::bytes &model, bool isPath, nb::handle feeds) {
    api::Location location = toLocation(model, isPath);
    return callWithFeeds(feeds, nullptr, [&](auto borrowed, api::Interrupter) {
      return api::interpret(location, borrowed);
    });
  });
}
