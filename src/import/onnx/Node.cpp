// Reads a node's attributes, and the lists that were attributes in older opsets.
#include "import/onnx/Node.h"

#include "import/onnx/SparseTensors.h"
#include "import/onnx/tencast_onnx.pb.h"

#include "llvm/ADT/StringExtras.h"

namespace tencast::onnx {

using Attribute = proto::AttributeProto;

Expected<Exprs> Node::getSizeList(size_t i, StringRef name, const Expr &most) {
  return getInput(i) ? getSizes(getInput(i), name, most) : getList(i, name);
}

Expected<Exprs> Node::getList(size_t i, StringRef name) {
  if (getInput(i))
    return getExprs(getInput(i), name);
  Ints numbers = getInts(name);
  return Exprs(numbers.begin(), numbers.end());
}

Expected<Ints> Node::getAxes(size_t i, int64_t rank) {
  if (!getInput(i))
    return normalizeAxes(getInts("axes"), rank);
  TENCAST_TRY(Ints axes, getInts(getInput(i), "axes"));
  return normalizeAxes(axes, rank);
}

const Attribute *Node::find(StringRef name, int type) {
  const Attribute *attribute = attributes.lookup(name);
  if (auto list = attribute ? model.parseDeferred(*attribute) : nullptr)
    attribute = attributes[name] = parsedLists.emplace_back(std::move(list)).get();
  if (!attribute || attribute->type() != type)
    return nullptr;
  used.insert(name);
  return attribute;
}

int64_t Node::getInt(StringRef name, int64_t fallback) {
  const Attribute *attribute = find(name, Attribute::INT);
  return attribute ? attribute->i() : fallback;
}

double Node::getFloat(StringRef name, float fallback) {
  const Attribute *attribute = find(name, Attribute::FLOAT);
  return attribute ? attribute->f() : fallback;
}

StringRef Node::getString(StringRef name, StringRef fallback) {
  const Attribute *attribute = find(name, Attribute::STRING);
  return attribute ? StringRef(attribute->s()) : fallback;
}

SmallVector<StringRef> Node::getStrings(StringRef name) {
  const Attribute *attribute = find(name, Attribute::STRINGS);
  if (!attribute)
    return {};
  return {attribute->strings().begin(), attribute->strings().end()};
}

Ints Node::getInts(StringRef name, ArrayRef<int64_t> fallback) {
  const Attribute *attribute = find(name, Attribute::INTS);
  if (!attribute || attribute->ints().empty())
    return Ints(fallback);
  return Ints(attribute->ints().begin(), attribute->ints().end());
}

SmallVector<double> Node::getFloats(StringRef name) {
  const Attribute *attribute = find(name, Attribute::FLOATS);
  if (!attribute)
    return {};
  return SmallVector<double>(attribute->floats().begin(), attribute->floats().end());
}

Expected<Tensor> Node::getTensor(StringRef name) {
  StringRef key = llvm::cast<mlir::NameLoc>(getBuilder().getLoc()).getName();
  if (const Attribute *sparse = find(name, Attribute::SPARSE_TENSOR))
    return loadSparse(model, getBuilder(), sparse->sparse_tensor(), key);
  const Attribute *attribute = find(name, Attribute::TENSOR);
  if (!attribute)
    return Tensor();
  return model.load(getBuilder(), attribute->t(), key);
}

const proto::TensorProto *Node::findStringTensor(StringRef name) {
  const Attribute *attribute = find(name, Attribute::TENSOR);
  return attribute && attribute->t().data_type() == proto::TensorProto::STRING ? &attribute->t()
                                                                               : nullptr;
}

Expected<const proto::GraphProto *> Node::getGraph(StringRef name) {
  const Attribute *attribute = find(name, Attribute::GRAPH);
  if (!attribute)
    return makeError("the attribute '{0}' is missing", name);
  return &attribute->g();
}

Expected<ElementType> Node::getType(StringRef name, ElementType fallback) {
  int64_t dataType = getInt(name, proto::TensorProto::UNDEFINED);
  if (dataType == proto::TensorProto::UNDEFINED)
    return fallback;
  return getElementType(dataType);
}

Expected<int64_t> Node::getCount(StringRef name, int64_t fallback, int64_t least) {
  int64_t count = getInt(name, fallback);
  if (count >= least && llvm::isInt<32>(count))
    return count;
  if (!has(name))
    return makeError("the attribute '{0}' is missing", name);
  return makeError("the attribute '{0}' cannot be {1}", name, count);
}

Expected<int64_t> Node::getAxis(int64_t fallback, int64_t rank) {
  return normalizeAxis(getInt("axis", fallback), rank);
}

Expected<StringRef> Node::getChoice(StringRef name, ArrayRef<StringRef> choices) {
  StringRef choice = getString(name, "");
  if (choice.empty())
    return choices.front();
  if (!llvm::is_contained(choices, choice))
    return makeError("the attribute '{0}' is '{1}', but must be one of {2}", name, choice,
                     llvm::join(choices, ", "));
  return choice;
}

Error Node::checkAttributes() const {
  // Names that start with an underscore are tools' notes; consumed_inputs is opset 1's.
  for (auto [name, attribute] : attributes)
    if (!used.contains(name) && !name.starts_with("_") && name != "consumed_inputs")
      return makeError("the attribute '{0}', of type {1}, is not supported", name,
                       StringRef(Attribute::AttributeType_Name(attribute->type())).lower());
  return Error::success();
}

} // namespace tencast::onnx
