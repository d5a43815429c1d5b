// Converts a call's feeds before a session sees them, and those of its results that are asked for.
#include "Edge.h"

#include "DeviceArray.h"
#include "Strings.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <map>

namespace tencast::python {
namespace {

using Kind = PortForm::Kind;

/// A dense array on the host, with the values of an output that may be on a GPU.
nb::object toDense(nb::handle output) {
  if (PyArray_Check(output.ptr()) && PyArray_ISCARRAY_RO(asArray(output)))
    return nb::borrow(output);
  return stealChecked(PyArray_FROM_OF(output.ptr(), NPY_ARRAY_CARRAY_RO));
}

nb::object makeVector(nb::handle dtype, npy_intp length) {
  return stealChecked(PyArray_SimpleNewFromDescr(
      1, &length, reinterpret_cast<PyArray_Descr *>(dtype.inc_ref().ptr())));
}

int64_t toInteger(nb::handle number, const char *role) {
  int64_t value = 0;
  if (!PyIndex_Check(number.ptr()) ||
      !nb::try_cast(stealChecked(PyNumber_Index(number.ptr())), value))
    throw BadFeed{std::string("has the ") + role + " " + nb::repr(number).c_str() +
                  ", but an int64 is expected"};
  return value;
}

/// One tensor of a sequence. It shares the flat output's memory, unless it is padded.
nb::object takeElement(nb::handle values, const LayoutRow &row) {
  auto scale = [](std::span<const int64_t> strides, int64_t width) {
    std::vector<int64_t> bytes(strides.begin(), strides.end());
    std::ranges::for_each(bytes, [&](int64_t &stride) { stride *= width; });
    return bytes;
  };
  if (!PyArray_Check(values.ptr())) {
    auto width = nb::cast<int64_t>(values.attr("dtype").attr("itemsize"));
    return nb::cast(nb::cast<const DeviceArray &>(values).copyPart(row.offset * width, row.shape,
                                                                   scale(row.strides, width)));
  }
  PyArrayObject *flat = asArray(values);
  int64_t width = PyArray_ITEMSIZE(flat);
  Py_INCREF(reinterpret_cast<PyObject *>(PyArray_DESCR(flat)));
  nb::object view = stealChecked(
      PyArray_NewFromDescr(&PyArray_Type, PyArray_DESCR(flat), int(row.shape.size()),
                           row.shape.data(), scale(row.strides, width).data(),
                           PyArray_BYTES(flat) + row.offset * width, NPY_ARRAY_BEHAVED, nullptr));
  PyArray_SetBaseObject(asArray(view), values.inc_ref().ptr());
  return toDense(view);
}

class Edge {
public:
  Edge(const PortForms &forms, const std::vector<api::Port> &inputPorts,
       const std::vector<api::Port> &outputPorts)
      : strings(forms.strings) {
    for (const PortForm &form : forms.inputs) {
      auto port = std::ranges::find(inputPorts, form.name, &api::Port::name);
      inputs.push_back({form, toStr(form.name), toStr(form.getKeysName()),
                        getDtype(port == inputPorts.end() ? "int32" : port->type)});
    }
    for (size_t index = 0; index < outputPorts.size(); ++index) {
      const PortForm *form = findForm(forms.outputs, outputPorts[index].name);
      Output &output =
          outputs.emplace_back(form ? *form : PortForm{outputPorts[index].name}, index);
      index += size_t(output.form.kind == Kind::Sequence) + size_t(output.form.isOptional);
      orderKeys(output);
    }
  }

  /// Gives a new dictionary of feeds, and the strings in it that the model does not mention.
  nb::tuple lower(const nb::dict &given) const {
    auto feeds = nb::steal<nb::dict>(stealChecked(PyDict_Copy(given.ptr())).release());
    Strings::Others others;
    for (const Input &input : inputs) {
      PyObject *value = PyDict_GetItemWithError(feeds.ptr(), input.name.ptr());
      try {
        if (value)
          lowerInput(input, nb::borrow(value), feeds, others);
      } catch (const BadFeed &bad) {
        PyErr_SetObject(nb::module_::import_("tencast.errors").attr("InvalidArgument").ptr(),
                        toStr("input '" + input.form.name + "' " + bad.problem).ptr());
        throw nb::python_error();
      }
    }
    return nb::make_tuple(feeds, others);
  }

  /// The model's own outputs, from a session's. `chosen` lists their indices, or is None for all.
  nb::list lift(const nb::list &arrays, nb::handle chosen, nb::handle others) const {
    std::vector<nb::handle> fed;
    if (!others.is_none())
      for (auto [string, index] : nb::borrow<nb::dict>(others))
        fed.push_back(string);
    nb::list results;
    if (chosen.is_none())
      for (const Output &output : outputs)
        results.append(liftOutput(output, arrays, fed));
    else
      for (nb::handle index : chosen)
        results.append(liftOutput(outputs.at(nb::cast<size_t>(index)), arrays, fed));
    return results;
  }

  /// Of the inputs that are not plain, and of all outputs: see `_forms.Form`.
  nb::tuple describe() const {
    auto describeAll = [](const auto &ports) {
      constexpr std::array kinds = {"tensor", "sequence", "map", "maps"};
      nb::list list;
      for (const auto &port : ports)
        list.append(nb::make_tuple(toStr(port.form.name), kinds[size_t(port.form.kind)],
                                   port.form.isOptional, port.form.holdsStrings,
                                   port.form.hasStringKeys, toStr(port.form.getKeysName())));
      return list;
    };
    return nb::make_tuple(describeAll(inputs), describeAll(outputs));
  }

private:
  struct Input {
    PortForm form;
    nb::object name;
    nb::object keysName;
    nb::object dtype;
  };

  struct Output {
    PortForm form;
    size_t first = 0; ///< Of its arrays.
    /// Of `Maps`: each key with its column, and a dictionary of those keys.
    std::vector<std::pair<nb::object, size_t>> columns;
    nb::dict blank;
  };

  /// As in ONNX Runtime, a dictionary's keys rise, and one that is listed twice has its last
  /// column.
  void orderKeys(Output &output) const {
    nb::dict columns;
    for (size_t column = 0; column < output.form.keys.size(); ++column) {
      int64_t key = output.form.keys[column];
      columns[output.form.hasStringKeys ? nb::borrow(strings.get(key)) : nb::cast(key)] = column;
    }
    nb::list keys = columns.keys();
    keys.sort();
    for (nb::handle key : keys) {
      output.columns.emplace_back(nb::borrow(key), nb::cast<size_t>(columns[key]));
      output.blank[key] = nb::none();
    }
  }

  void lowerInput(const Input &input, const nb::object &value, nb::dict &feeds,
                  Strings::Others &others) const {
    const PortForm &form = input.form;
    auto lowerTensor = [&](nb::handle tensor) {
      return form.holdsStrings ? strings.toIndices(tensor, others) : nb::borrow(tensor);
    };
    if (value.is_none()) {
      if (!form.isOptional)
        throw BadFeed{"is None, but is not optional"};
      nb::del(feeds[input.name]);
    } else if (form.kind == Kind::Map) {
      lowerMap(input, value, feeds, others);
    } else if (form.kind == Kind::Tensor) {
      feeds[input.name] = lowerTensor(value);
    } else if (!PyList_Check(value.ptr()) && !PyTuple_Check(value.ptr())) {
      throw BadFeed{"is a sequence, so it takes a list of arrays, not " + getTypeName(value)};
    } else if (nb::len(value) == 0) {
      feeds[input.name] = makeVector(input.dtype, 0);
    } else {
      nb::del(feeds[input.name]);
      int64_t index = 0;
      for (nb::handle element : value)
        feeds[toStr(form.getElementName(index++))] = lowerTensor(element);
    }
  }

  void lowerMap(const Input &input, nb::object map, nb::dict &feeds,
                Strings::Others &others) const {
    const PortForm &form = input.form;
    // ONNX Runtime long took a list of one dictionary.
    if (PyList_Check(map.ptr()) && nb::len(map) == 1)
      map = nb::object(map[0]);
    if (!PyDict_Check(map.ptr()))
      throw BadFeed{"is a map, so it takes one dict, not " + getTypeName(map)};
    std::map<int64_t, nb::object> entries;
    for (nb::handle item : nb::borrow<nb::dict>(map).items()) {
      nb::object key = item[0];
      if (form.hasStringKeys && !PyUnicode_Check(key.ptr()))
        throw BadFeed{std::string("has the key ") + nb::repr(key).c_str() +
                      ", but a string is expected"};
      entries[form.hasStringKeys ? strings.getIndex(key, others) : toInteger(key, "key")] = item[1];
    }

    nb::object keys =
        makeVector(getDtype(form.hasStringKeys ? "int32" : "int64"), std::ssize(entries));
    nb::object values = makeVector(input.dtype, std::ssize(entries));
    auto store = [](nb::handle array, npy_intp index, nb::handle number) {
      auto *place = static_cast<char *>(PyArray_GETPTR1(asArray(array), index));
      if (PyArray_SETITEM(asArray(array), place, number.ptr()) < 0)
        throw nb::python_error();
    };
    npy_intp index = 0;
    for (auto &[key, value] : entries) {
      if (form.holdsStrings)
        value = nb::int_(strings.getIndex(value, others));
      else if (PyArray_ISINTEGER(asArray(values)))
        value = nb::int_(toInteger(value, "value"));
      else if (double number = 0; !PyUnicode_Check(value.ptr()) && nb::try_cast(value, number))
        value = nb::float_(number);
      else
        throw BadFeed{std::string("has the value ") + nb::repr(value).c_str() +
                      ", but a number is expected"};
      store(keys, index, nb::int_(key));
      store(values, index++, value);
    }
    feeds[input.name] = values;
    feeds[input.keysName] = keys;
  }

  nb::object liftOutput(const Output &output, const nb::list &arrays,
                        std::span<const nb::handle> fed) const {
    const PortForm &form = output.form;
    auto liftTensor = [&](const nb::object &tensor) {
      return form.holdsStrings ? strings.toObjects(asArray(toDense(tensor)), fed) : tensor;
    };
    size_t last = output.first + size_t(form.kind == Kind::Sequence) + 1;
    if (form.isOptional && *PyArray_BYTES(asArray(toDense(arrays[last]))) == 0)
      return nb::none();
    nb::object values = arrays[output.first];
    if (form.kind == Kind::Tensor)
      return liftTensor(values);
    if (form.kind == Kind::Maps)
      return makeMaps(output, asArray(toDense(values)));

    nb::object layout = toDense(arrays[output.first + 1]);
    nb::list tensors;
    for (npy_intp index = 0; index < PyArray_DIM(asArray(layout), 0); ++index) {
      LayoutRow row(static_cast<const int64_t *>(PyArray_GETPTR1(asArray(layout), index)));
      tensors.append(liftTensor(takeElement(values, row)));
    }
    return tensors;
  }

  static nb::object makeMaps(const Output &output, PyArrayObject *table) {
    npy_intp rows = PyArray_DIM(table, 0);
    nb::object maps = stealChecked(PyList_New(rows));
    for (npy_intp row = 0; row < rows; ++row) {
      const auto *numbers = static_cast<const float *>(PyArray_GETPTR1(table, row));
      // A copy has room for all keys, and needs no hashing.
      nb::object map = stealChecked(PyDict_Copy(output.blank.ptr()));
      for (const auto &[key, column] : output.columns)
        if (PyDict_SetItem(map.ptr(), key.ptr(), nb::float_(numbers[column]).ptr()) < 0)
          throw nb::python_error();
      PyList_SetItem(maps.ptr(), row, map.release().ptr());
    }
    return maps;
  }

  Strings strings;
  std::vector<Input> inputs;
  std::vector<Output> outputs;
};

} // namespace

nb::object makeEdge(const PortForms *forms, const std::vector<api::Port> &inputs,
                    const std::vector<api::Port> &outputs) {
  bool areArrays = !forms || (std::ranges::all_of(forms->inputs, &PortForm::isArray) &&
                              std::ranges::all_of(forms->outputs, &PortForm::isArray));
  return areArrays ? nb::none() : nb::cast(Edge(*forms, inputs, outputs));
}

void bindEdge(nb::module_ &module) {
  nb::class_<Edge>(module, "Edge")
      .def("lower", &Edge::lower)
      .def("lift", &Edge::lift, nb::arg(), nb::arg().none(), nb::arg().none())
      .def("describe", &Edge::describe);
}

} // namespace tencast::python
