// Looks inputs up in a model's declarations.
#include "import/onnx/InputTypes.h"

#include "import/onnx/PortDeclarations.h"
#include "import/onnx/tencast_onnx.pb.h"

#include "llvm/ADT/StringExtras.h"

namespace tencast::onnx {

static Expected<InputType> readInputType(const proto::GraphProto &graph, const std::string &name) {
  auto names = llvm::map_range(graph.input(), [](const auto &input) { return input.name(); });
  auto found = llvm::find(names, name);
  if (found == names.end())
    return makeError("the model has no input '{0}'; it has {1}", name,
                     names.empty() ? "none" : "'" + llvm::join(names, "', '") + "'");

  const proto::TypeProto::Tensor &declared = found.getCurrent()->type().tensor_type();
  Expected<ElementType> element = getElementType(declared.elem_type());
  if (!element)
    return withContext("input '" + name + "'", element.takeError());
  InputType type{*element};
  if (declared.has_shape())
    type.shape.emplace();
  for (const proto::TensorShapeProto::Dimension &dim : declared.shape().dim())
    type.shape->push_back(dim.has_dim_value() ? dim.dim_value() : -1);
  return type;
}

Expected<std::vector<InputType>> readInputTypes(const Source &source, ArrayRef<std::string> names) {
  TENCAST_TRY(LoweredModel lowered, LoweredModel::parse(source, {}));
  std::vector<InputType> types;
  for (const std::string &name : names) {
    TENCAST_TRY(InputType type, readInputType(lowered.getGraph(), name));
    types.push_back(std::move(type));
  }
  return types;
}

} // namespace tencast::onnx
