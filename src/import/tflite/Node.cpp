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
