// `tencast._native`: sessions, with arrays for tensors.
#include "DeviceArray.h"
#include "Edge.h"
#include "Feeds.h"
#include "Host.h"
#include "Jit.h"
#include "Signals.h"
#include "Values.h"

#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

namespace nb = nanobind;
namespace api = tencast::api;
using namespace nb::literals;
using namespace tencast::python;

namespace {

nb::object toOutput(const api::Session &session, const Feeds &feeds, api::Tensor output,
                    std::vector<int64_t> strides = {}) {
  if (feeds.getStream())
    return nb::cast(DeviceArray(*session.getGpu(), {std::move(output), std::move(strides)}));
  return toArray(std::move(output), strides);
}

// These three give None if the feeds must first be turned into arrays.

nb::object runSession(api::Session &session, nb::handle given, const Flag *terminate) {
  Feeds feeds(&session);
  if (!feeds.borrow(given))
    return nb::none();
  std::vector<api::Tensor> outputs;
  api::OutputStrides strides;
  callInterruptibly(terminate, [&](api::Interrupter interrupter) {
    outputs = session.run(feeds.get(), interrupter, &strides, feeds.getStream());
  });
  nb::list arrays;
  for (size_t i = 0; i < outputs.size(); ++i) {
    std::vector<int64_t> own = i < strides.size() ? std::move(strides[i]) : std::vector<int64_t>();
    arrays.append(toOutput(session, feeds, std::move(outputs[i]), std::move(own)));
  }
  return arrays;
}

/// `destinations` are dense, aligned for their types and in the order of the outputs. All outputs
/// are dense, and one that was written to its destination is None.
nb::object runInto(api::Session &session, nb::handle given, nb::handle destinations,
                   bool staysOnGpu, const Flag *terminate) {
  Feeds arrays(&session);
  if (!arrays.borrow(given))
    return nb::none();
  size_t feedCount = arrays.get().size();
  if (!arrays.borrow(destinations))
    throw nb::type_error("the destinations must be arrays");
  if (staysOnGpu)
    arrays.takeStream();
  std::vector<api::Tensor> outputs;
  callInterruptibly(terminate, [&](api::Interrupter interrupter) {
    outputs = session.run(arrays.get().first(feedCount), interrupter, nullptr, arrays.getStream(),
                          arrays.get().subspan(feedCount));
  });
  nb::list results;
  for (api::Tensor &output : outputs) {
    bool isInPlace = output.data && output.data.use_count() == 0;
    results.append(isInPlace ? nb::none() : toOutput(session, arrays, std::move(output)));
  }
  return results;
}

nb::object interpretModel(api::Location model, nb::handle given) {
  Feeds feeds;
  if (!feeds.borrow(given))
    return nb::none();
  std::vector<api::Tensor> outputs;
  callInterruptibly(nullptr,
                    [&](api::Interrupter) { outputs = api::interpret(model, feeds.get()); });
  nb::list arrays;
  for (api::Tensor &output : outputs)
    arrays.append(toArray(std::move(output)));
  return arrays;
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
    const auto &[scales, zeroPoints, axis] = port.quantization;
    tuples.append(nb::make_tuple(toStr(port.name), toStr(port.type), shape,
                                 nb::make_tuple(scales, zeroPoints, axis)));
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

// Each of these takes a keyword's value, in the form that _keywords.py has given it.

template <typename Value>
void castInto(Value &field, nb::handle value) {
  field = nb::cast<Value>(value);
}

void castInto(tencast::OptionFile &file, nb::handle value) {
  auto path = nb::cast<nb::bytes>(value);
  file.path = {path.c_str(), path.size()};
}

void castInto(tencast::Options::Aliases &aliases, nb::handle value) {
  for (const auto &[output, input] :
       nb::cast<std::vector<std::pair<std::string, std::string>>>(value))
    aliases.push_back({output, input});
}

/// They come in two dictionaries: those given as text, and those given as arrays.
void castInto(tencast::Options::Constants &constants, nb::handle value) {
  auto [literals, arrays] =
      nb::cast<std::pair<std::map<std::string, std::string>, nb::object>>(value);
  for (const auto &[name, text] : literals)
    constants[name] = {text};
  // It holds Python's objects, so the constants must be dropped under the GIL.
  auto feeds = std::make_shared<Feeds>();
  if (!feeds->borrow(arrays))
    throw nb::type_error("the constants must be arrays");
  for (const api::Feed &feed : feeds->get())
    constants[std::string(feed.name)] = {
        .type = feed.type,
        .shape = {feed.shape.begin(), feed.shape.end()},
        .data = {feeds, static_cast<char *>(const_cast<void *>(feed.data))}};
}

/// The table of options, for _keywords.py.
nb::list describeOptions() {
  // In the order of `OptionRow::Field`.
  constexpr std::array types = {"bool",   "count",  "text",      "file",   "names",
                                "ranges", "shapes", "constants", "aliases"};
  static_assert(types.size() == std::variant_size_v<tencast::OptionRow::Field>);
  nb::list rows;
  for (const tencast::OptionRow &row : api::listOptions()) {
    const auto *member = std::get_if<bool tencast::Options::*>(&row.field);
    nb::dict fields;
    fields["keyword"] = row.keyword;
    fields["type"] = types[row.field.index()];
    fields["default"] = member ? nb::cast(tencast::Options().**member) : nb::none();
    fields["taken_by"] = row.takenBy;
    fields["form"] = row.form;
    fields["flag"] = row.flag;
    fields["help"] = row.help;
    fields["choices"] = row.choices;
    fields["noun"] = row.getNoun();
    fields["is_selection"] = row.isSelection;
    fields["decides_code"] = row.decidesCode();
    rows.append(fields);
  }
  return rows;
}

void openSession(api::Session *self, const nb::bytes &model, bool isPath, const nb::dict &keywords,
                 std::map<std::string, int64_t> dimsIfPresent, const Flag *cancel,
                 nb::handle warnings, bool recordsTrace) {
  api::CommandOptions options{.dimsIfPresent = std::move(dimsIfPresent),
                              .recordsTrace = recordsTrace};
  for (const tencast::OptionRow &row : api::listOptions())
    if (const char *keyword = row.keyword.c_str(); keywords.contains(keyword))
      std::visit([&](auto field) { castInto(options.*field, nb::object(keywords[keyword])); },
                 row.field);
  options.warn = [&](const std::string &message) {
    nb::gil_scoped_acquire acquire;
    if (!warnings.is_none())
      warnings.attr("append")(message);
  };
  api::Location location = toLocation(model, isPath);
  callInterruptibly(cancel, [&](api::Interrupter interrupter) {
    api::loadOptions(options);
    new (self) api::Session(location, options, interrupter);
  });
}

void translateError(const std::exception_ptr &exception, void *) {
  // The classes in errors.py, in the order of `ErrorKind`.
  constexpr std::array names = {"Fail",         "NoSuchFile",      "InvalidProtobuf",
                                "InvalidGraph", "InvalidArgument", "MissingInput"};
  try {
    std::rethrow_exception(exception);
  } catch (const api::Error &error) {
    nb::object type = nb::module_::import_("tencast.errors").attr(names.at(size_t(error.kind)));
    PyErr_SetObject(type.ptr(), toStr(error.what()).ptr());
  }
}

} // namespace

NB_MODULE(_native, module) {
  importNumpy();
  // A daemon thread may still hold a session when Python exits, which is no leak.
  nb::set_leak_warnings(false);

  module.attr("version") = api::getVersion();
  module.attr("Error") = stealChecked(PyErr_NewExceptionWithDoc(
      "tencast.Error", "A model, a bundle, an option or an input that cannot be used.",
      PyExc_RuntimeError, nullptr));
  nb::register_exception_translator(translateError);

  findMainThread();

  nb::class_<Flag>(module, "Flag")
      .def(nb::init<>())
      .def_prop_rw(
          "is_set", [](const Flag &self) { return self.load(); },
          [](Flag &self, bool value) { self = value; })
      .def("__getstate__", [](const Flag &self) { return nb::make_tuple(self.load()); })
      .def("__setstate__",
           [](Flag *self, const nb::tuple &state) { new (self) Flag(nb::cast<bool>(state[0])); });

  nb::class_<api::Session>(module, "Session")
      .def("__init__", openSession, "model"_a, "is_path"_a, "options"_a,
           "dims_if_present"_a = nb::dict(), "cancel"_a = nb::none(), "warnings"_a = nb::none(),
           "records_trace"_a = false)
      .def("inputs", [](const api::Session &self) { return toTuples(self.getInputs()); })
      .def("outputs", [](const api::Session &self) { return toTuples(self.getOutputs()); })
      .def("overridable", [](const api::Session &self) { return toTuples(self.getOverridable()); })
      .def("edge",
           [](const api::Session &self) {
             std::vector<api::Port> inputs = self.getInputs();
             std::ranges::move(self.getOverridable(), std::back_inserter(inputs));
             return makeEdge(self.getForms(), inputs, self.getOutputs());
           })
      .def("metadata", [](const api::Session &self) { return toTuple(self.getMetadata()); })
      .def("threads", &api::Session::getThreadCount)
      .def("compilations", &api::Session::getCompilationCount)
      .def("cache_hits", &api::Session::getCacheHitCount)
      .def("gpu",
           [](const api::Session &self) {
             std::optional<api::Gpu> gpu = self.getGpu();
             return gpu ? std::optional(gpu->getIndex()) : std::nullopt;
           })
      .def("report_code",
           [](const api::Session &self) {
             api::CodeReport report = self.reportCode();
             return nb::make_tuple(toStr(report.text), report.constantBytes,
                                   report.activationBytes);
           })
      .def("reset_variables", &api::Session::resetVariables)
      .def("share_variables", &api::Session::shareVariables)
      .def("finish_trace", &api::Session::finishTrace, nb::call_guard<nb::gil_scoped_release>())
      .def("run_into", runInto, nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def("run", runSession, nb::arg().none(), nb::arg().none() = nb::none());

  DeviceArray::bind(module);
  bindEdge(module);
  bindValues(module);
  bindDispatcher(module);
  bindReserver(module);
  bindLeafRunner(module);
  bindCallbacks(module);
  bindHost(module);

  module.def("find_gpu_index", findGpuIndex, nb::arg().none());
  module.def("find_device_fault", &api::findDeviceFault, nb::call_guard<nb::gil_scoped_release>());
  module.def("bundle_device", [](const nb::bytes &path) {
    return api::readBundleDevice({path.c_str(), path.size()});
  });
  module.def("options", describeOptions);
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
  module.def("edge", [](const nb::bytes &model, bool isPath) {
    auto [inputs, outputs] = api::listPorts(toLocation(model, isPath));
    return makeEdge(api::readForms(toLocation(model, isPath)).get(), inputs, outputs);
  });
  module.def("interpret", [](const nb::bytes &model, bool isPath, nb::handle feeds) {
    return interpretModel(toLocation(model, isPath), feeds);
  });
}
