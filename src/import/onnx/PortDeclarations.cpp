// Reads each port's declared type, and rewrites it.
#include "import/onnx/PortDeclarations.h"

#include "import/onnx/Declarations.h"
#include "import/onnx/tencast_onnx.pb.h"
#include "support/Text.h"

namespace tencast::onnx {
namespace {

using PortKind = PortForm::Kind;

/// A declared type, taken apart.
struct PortType {
  PortForm form;
  proto::TypeProto::Tensor tensor; ///< Of the elements, or of a map's values.
};

/// Absent for a type that has no form.
std::optional<PortType> readPortType(const proto::ValueInfoProto &port) {
  PortForm form{port.name()};
  const proto::TypeProto *type = &port.type();
  form.isOptional = type->has_optional_type();
  if (form.isOptional)
    type = &type->optional_type().elem_type();
  if (type->has_sequence_type()) {
    form.kind = PortKind::Sequence;
    type = &type->sequence_type().elem_type();
  }
  if (type->has_map_type()) {
    int32_t keyType = type->map_type().key_type();
    form.kind = form.kind == PortKind::Sequence ? PortKind::Maps : PortKind::Map;
    form.hasStringKeys = keyType == proto::TensorProto::STRING;
    if (!form.hasStringKeys && keyType != proto::TensorProto::INT64)
      return std::nullopt;
    type = &type->map_type().value_type();
  }
  if (!type->has_tensor_type())
    return std::nullopt;
  proto::TypeProto::Tensor tensor = type->tensor_type();
  form.holdsStrings = tensor.elem_type() == proto::TensorProto::STRING;
  if (form.holdsStrings)
    tensor.set_elem_type(getDataType(stringIndexType));
  return PortType{std::move(form), std::move(tensor)};
}

/// Its extents are free, and have no names. With no `rank`, it has no shape.
proto::ValueInfoProto declareTensor(const std::string &name, int32_t dataType,
                                    std::optional<int64_t> rank) {
  proto::ValueInfoProto declaration;
  declaration.set_name(name);
  proto::TypeProto::Tensor &tensor = *declaration.mutable_type()->mutable_tensor_type();
  tensor.set_elem_type(dataType);
  while (rank && tensor.mutable_shape()->dim_size() < *rank)
    tensor.mutable_shape()->add_dim();
  return declaration;
}

proto::TensorShapeProto &getMutableShape(proto::ValueInfoProto &declaration) {
  return *declaration.mutable_type()->mutable_tensor_type()->mutable_shape();
}

class PortLowering {
public:
  explicit PortLowering(LoweredModel &lowered)
      : lowered(lowered), options(lowered.options),
        graph(*lowered.model.getMutableProto().mutable_graph()) {}

  Error run() {
    auto isFormed = [](const proto::ValueInfoProto &port) {
      std::optional<PortType> type = readPortType(port);
      return type && !type->form.isPlain();
    };
    lowered.forms.strings = lowered.model.getStrings().getAll();
    if (llvm::any_of(graph.input(), isFormed))
      TENCAST_CHECK(lowerInputs());
    for (proto::ValueInfoProto &output : *graph.mutable_output())
      if (std::optional<PortType> type = readPortType(output); type && !type->form.isPlain())
        TENCAST_CHECK(lowerOutput(output, std::move(*type)));
    return Error::success();
  }

private:
  Error lowerInputs() {
    google::protobuf::RepeatedPtrField<proto::ValueInfoProto> declared;
    declared.Swap(graph.mutable_input());
    for (const proto::ValueInfoProto &input : declared)
      taken.insert(input.name());
    for (const proto::ValueInfoProto &input : declared) {
      std::optional<PortType> type = readPortType(input);
      if (!type || type->form.isPlain() || type->form.kind == PortKind::Maps) {
        *graph.add_input() = input;
        continue;
      }
      TENCAST_CHECK(withContext("input '" + input.name() + "'", lowerInput(*type)));
      lowered.forms.inputs.push_back(std::move(type->form));
    }
    // The user's options may name a dimension that only the tensors of another call have.
    for (const proto::ValueInfoProto &input : graph.input())
      for (const std::string &name : listDimNames(input))
        lostDims.erase(name);
    std::erase_if(options.dims, [&](const auto &dim) { return lostDims.contains(dim.first); });
    return Error::success();
  }

  Error lowerInput(PortType &type) {
    PortForm &form = type.form;
    int32_t dataType = type.tensor.elem_type();
    if (form.holdsStrings)
      TENCAST_CHECK(indexConstant(form.name));

    proto::ValueInfoProto main = declareTensor(form.name, dataType, std::nullopt);
    if (form.kind == PortKind::Map || (form.kind == PortKind::Sequence && type.tensor.has_shape()))
      getMutableShape(main).add_dim();
    if (form.kind != PortKind::Map && type.tensor.has_shape())
      getMutableShape(main).MergeFrom(type.tensor.shape());
    std::vector<std::string> dimNames = listDimNames(main);
    lostDims.insert_range(dimNames);
    if (form.kind == PortKind::Sequence)
      form.dimNames = dimNames;

    std::optional<int64_t> rank = findRank(form.name);
    if (rank == PortForm::absent || rank == PortForm::listed) {
      options.inputShapes.erase(form.name);
      return rank == PortForm::absent ? leaveEmpty(form, Item()) : addElements(form, dataType);
    }
    if (form.kind == PortKind::Sequence && rank)
      return addStack(form, std::move(main), *rank);
    *graph.add_input() = std::move(main);
    if (form.kind != PortKind::Map)
      return Error::success();
    return addColumn(form, form.getKeysName(),
                     form.hasStringKeys ? stringIndexType : ElementType::Int64);
  }

  Error leaveEmpty(const PortForm &form, Item item) {
    lowered.emptyInputs[form.name] = std::move(item);
    return Error::success();
  }

  /// As in ONNX Runtime, the shape that a sequence declares does not bind its tensors.
  Error addStack(const PortForm &form, proto::ValueInfoProto stack, int64_t rank) {
    if (rank == 0)
      return makeError("it is a sequence, so an array for it needs an axis for its length");
    if (getMutableShape(stack).dim_size() != rank)
      stack = declareTensor(form.name, stack.type().tensor_type().elem_type(), rank);
    proto::TensorShapeProto &shape = getMutableShape(*graph.add_input() = std::move(stack));
    for (int axis = 0; axis + 1 < rank; ++axis) {
      if (!findRank(form.getExtentsName(axis)))
        continue;
      shape.mutable_dim(axis + 1)->clear_dim_value();
      TENCAST_CHECK(addColumn(form, form.getExtentsName(axis), ElementType::Int64));
    }
    return Error::success();
  }

  Error addElements(const PortForm &form, int32_t dataType) {
    int64_t count = 0;
    for (; std::optional<int64_t> rank = findRank(form.getElementName(count)); ++count)
      TENCAST_CHECK(addPart(declareTensor(form.getElementName(count), dataType, rank)));
    if (count > 0)
      return Error::success();
    TENCAST_TRY(ElementType type, getElementType(dataType));
    return leaveEmpty(form, {.sequence = Sequence{type}, .holdsStrings = form.holdsStrings});
  }

  /// A part with one element for each position along the first axis of the port's own tensor.
  Error addColumn(const PortForm &form, const std::string &name, ElementType type) {
    proto::ValueInfoProto column = declareTensor(name, getDataType(type), 1);
    getMutableShape(column).mutable_dim(0)->set_dim_param(form.name + ":0");
    return addPart(std::move(column));
  }

  Error addPart(proto::ValueInfoProto part) {
    if (taken.contains(part.name()))
      return makeError("it needs the name '{0}', which another input has; rename that one",
                       part.name());
    *graph.add_input() = std::move(part);
    return Error::success();
  }

  /// The user gives strings as text, which may add to the table.
  Error indexConstant(const std::string &name) {
    auto constant = options.constants.find(name);
    if (constant == options.constants.end() || !isText(constant->second))
      return Error::success();
    return indexText(constant->second, lowered.forms.strings).moveInto(constant->second);
  }

  Error lowerOutput(proto::ValueInfoProto &output, PortType type) {
    PortForm &form = type.form;
    if (form.kind == PortKind::Map)
      return Error::success();
    if (form.kind == PortKind::Maps) {
      TENCAST_CHECK(findKeys(form));
      if (form.keys.empty() || form.isOptional) {
        output.clear_type();
        return Error::success();
      }
    }
    output = declareTensor(form.name, type.tensor.elem_type(), std::nullopt);
    if (form.kind != PortKind::Tensor)
      getMutableShape(output).add_dim();
    else if (type.tensor.has_shape())
      getMutableShape(output) = type.tensor.shape();
    if (form.kind == PortKind::Maps)
      getMutableShape(output).add_dim()->set_dim_value(std::ssize(form.keys));
    if (!findForm(lowered.forms.outputs, form.name))
      lowered.forms.outputs.push_back(std::move(form));
    return Error::success();
  }

  /// Those of the ZipMap that gives the output, so that a summary need not import a classifier.
  Error findKeys(PortForm &form) const {
    StringRef name = form.name;
    for (const proto::NodeProto &node : llvm::reverse(graph.node())) {
      if (node.input_size() != 1 || node.output_size() != 1 || node.output(0) != name)
        continue;
      if (node.op_type() == "Identity")
        name = node.input(0);
      if (node.op_type() != "ZipMap" || node.domain() != "ai.onnx.ml")
        continue;
      for (const proto::AttributeProto &labels : node.attribute()) {
        if (!form.hasStringKeys && labels.name() == "classlabels_int64s")
          form.keys.assign(labels.ints().begin(), labels.ints().end());
        if (!form.hasStringKeys || labels.name() != "classlabels_strings")
          continue;
        for (const std::string &label : labels.strings()) {
          TENCAST_TRY(form.keys.emplace_back(), lowered.model.getStrings().getIndex(label));
        }
      }
    }
    return Error::success();
  }

  std::optional<int64_t> findRank(const std::string &name) const {
    auto found = options.ranks.find(name);
    return found == options.ranks.end() ? std::nullopt : std::optional(found->second);
  }

  std::vector<std::string> listDimNames(const proto::ValueInfoProto &input) const {
    std::vector<std::string> names(input.type().tensor_type().shape().dim_size());
    for (auto [axis, name] : llvm::enumerate(names))
      name = getDimName(input, int(axis), options.dims);
    return names;
  }

  LoweredModel &lowered;
  ImportOptions &options;
  proto::GraphProto &graph;
  llvm::StringSet<> taken; ///< The names of the model's own inputs.
  llvm::StringSet<> lostDims;
};

} // namespace

Expected<LoweredModel> LoweredModel::parse(const Source &source, const ImportOptions &options) {
  TENCAST_TRY(Model model, Model::parse(source));
  LoweredModel lowered{std::move(model), options};
  TENCAST_CHECK(PortLowering(lowered).run());
  applyRanks(*lowered.model.getMutableProto().mutable_graph(), options);
  return lowered;
}

const proto::GraphProto &LoweredModel::getGraph() const { return model.getProto().graph(); }

} // namespace tencast::onnx
