// A node's quantised types, and the constants that its lowering makes.
#include "import/tflite/Node.h"

#include "interpreter/Interpreter.h"

namespace tencast::tflite {

Expected<QuantizedType> getQuantizedType(const TensorInfo &tensor) {
  using enum ElementType;
  if (!llvm::is_contained({Int8, UInt8, Int16}, tensor.type))
    return makeError("tensor '{0}' has the type {1}, but must be int8, uint8 or int16", tensor.name,
                     getInfo(tensor.type).name);
  if (tensor.quantization.scales.size() != 1)
    return makeError("tensor '{0}' needs one scale above 0, but has {1}", tensor.name,
                     tensor.quantization.scales.size());
  return QuantizedType{tensor.type, tensor.quantization.scales[0],
                       tensor.quantization.zeroPoints[0]};
}

Expected<ElementType> Node::getIndexType(size_t i) const {
  ElementType type = getOutputInfo(i).type;
  if (!isSigned(type) || getInfo(type).bytes < 2)
    return makeError("output {0} has the type {1}, but must be int16, int32 or int64", i,
                     getInfo(type).name);
  return type;
}

Expected<Tensor> Node::getScalar(size_t i, StringRef what) {
  TENCAST_CHECK(requireEqual(getInput(i).getElementCount(), 1, what + " must have one element"));
  return map({}, [&](Point &at) { return at.readOnly(getInput(i)); });
}

Expected<int64_t> Node::getAxis(size_t i, int64_t rank) {
  TENCAST_TRY(Ints axes, getInts(getInput(i), "axis"));
  if (axes.size() != 1)
    return makeError("'axis' must have one element, but has {0}", axes.size());
  return normalizeAxis(axes.front(), rank);
}

Expected<Tensor> Node::getMargins(size_t i, int64_t axes) {
  TENCAST_TRY(Tensor pairs, conform(getInput(i), {axes, 2}, "input " + llvm::Twine(i)));
  return reshape(transpose(pairs, {1, 0}), Expr(2 * axes));
}

Tensor Node::getZero() {
  ArrayRef<int64_t> zeroPoints = getOutputInfo().quantization.zeroPoints;
  return fill({}, getInput(0).type, zeroPoints.empty() ? 0 : double(zeroPoints.front()));
}

Expected<Tensor> Node::readState(size_t i, ArrayRef<Expr> shape) {
  Tensor state = getInput(i);
  if (!state || !scope.variables.getIndex(getInputInfo(i)))
    return makeError("input {0} must be a variable tensor", i);
  TENCAST_CHECK(checkShape(shape));
  TENCAST_CHECK(requireEqual(state.getElementCount(), product(shape),
                             "its state has the shape " + describe(state.getShape()) +
                                 ", but needs " + describe(shape)));
  return reshape(state, shape);
}

Error Node::writeState(size_t i, const Tensor &value) {
  return scope.assign(*this, *scope.variables.getIndex(getInputInfo(i)),
                      reshape(value, getInput(i).getShape()));
}

Expected<Tensor> Node::setOutputs(ArrayRef<Tensor> results) {
  if (results.size() != getOutputs().size())
    return makeError("it has {0} outputs, but its subgraph has {1}", getOutputs().size(),
                     results.size());
  for (auto [i, result] : llvm::enumerate(results))
    setOutput(i, result);
  return Tensor();
}

const void *Node::getEmptyTable() {
  // A vtable of four bytes that lists no field, and a table that points back at it.
  static constexpr std::array<uint32_t, 2> words = {0x00040004, 4};
  return &words[1];
}

Tensor Node::makeConstant(const graph::Blob &bytes, ElementType type, ArrayRef<Expr> shape,
                          StringRef what) {
  auto stored =
      graph::TensorType::get(shape, graph::getScalarType(getBuilder().getContext(), type));
  return {getBuilder().constant(stored, bytes, (getName() + ":" + what).str()), type};
}

template <typename Number>
Tensor Node::makeConstant(ArrayRef<Number> numbers, StringRef what) {
  ElementType integer = sizeof(Number) == 4 ? ElementType::Int32 : ElementType::Int64;
  auto copy = std::make_shared<std::vector<Number>>(numbers.vec());
  return makeConstant({{copy, reinterpret_cast<const char *>(copy->data())},
                       int64_t(copy->size() * sizeof(Number))},
                      std::is_integral_v<Number> ? integer : ElementType::Float32,
                      Expr(std::ssize(numbers)), what);
}

template Tensor Node::makeConstant(ArrayRef<int32_t>, StringRef);
template Tensor Node::makeConstant(ArrayRef<int64_t>, StringRef);
template Tensor Node::makeConstant(ArrayRef<float>, StringRef);

Expected<Tensor> Node::precompute(const Tensor &tensor, StringRef what) {
  TENCAST_TRY(HostTensor value, interpreter::evaluateConstant(tensor.value));
  return makeConstant({value.data, value.getByteSize()}, tensor.type, tensor.getShape(), what);
}

} // namespace tencast::tflite
