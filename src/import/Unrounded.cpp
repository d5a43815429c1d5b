// Moves 16-bit floats between their own type and float32.
#include "import/Unrounded.h"

#include "graph/Maps.h"

namespace tencast::importer {
namespace {

/// How many reshapes and updates may lie between a cache and its next value.
constexpr int maxCacheSteps = 16;

template <typename Conversion>
Value convertEach(graph::Builder &builder, Value tensor, Type type) {
  if (graph::getElementType(tensor) == type)
    return tensor;
  return builder.map(graph::getShape(tensor), [&](graph::Body &body) {
    return body.op<Conversion>(type, body.readBroadcast(tensor));
  });
}

/// The tensor of `type` that the map does nothing but widen, or null.
Value findWidened(graph::MapOp map, Type type) {
  auto widening = map.getYielded().getDefiningOp<arith::ExtFOp>();
  auto read = widening ? widening.getIn().getDefiningOp<graph::ReadOp>() : nullptr;
  bool isWhole = read && read.getType() == type && graph::isUnconditional(read) &&
                 graph::getShape(read.getTensor()) == map.getShape() &&
                 read.getPosition() == ArrayRef<Expr>(getIndices(map.getShape()));
  return isWhole ? read.getTensor() : nullptr;
}

/// Does the steps that lead to `tensor` again, on the stored tensor of `type` from which they
/// start. Null if there is none.
Value redoOnStored(graph::Builder &builder, Value tensor, Type type, int steps) {
  if (steps == 0)
    return nullptr;
  auto redo = [&](Value source) { return redoOnStored(builder, source, type, steps - 1); };
  if (auto concat = tensor.getDefiningOp<graph::ConcatOp>()) {
    Values parts{redo(concat.getInputs().front())};
    if (!parts.front())
      return nullptr;
    for (Value part : concat.getInputs().drop_front())
      parts.push_back(convertEach<arith::TruncFOp>(builder, part, type));
    return builder.concat(parts, int64_t(concat.getAxis()));
  }
  if (auto scatter = tensor.getDefiningOp<graph::ScatterOp>()) {
    mlir::Block &combiner = *scatter.getBody();
    bool replaces = combiner.getTerminator()->getOperand(0) == combiner.getArgument(1);
    Value base = replaces ? redo(scatter.getBase()) : nullptr;
    if (!base)
      return nullptr;
    return builder.scatter(
        base, scatter.getIndices(),
        convertEach<arith::TruncFOp>(builder, scatter.getUpdates(), type),
        [](graph::Body &, ValueRange, ValueRange update) { return Values{update[0]}; });
  }
  auto map = tensor.getDefiningOp<graph::MapOp>();
  if (!map || !graph::isReshape(map))
    return map ? findWidened(map, type) : nullptr;
  Value source = redo(graph::getViewRead(map).getTensor());
  return source ? builder.reshape(source, map.getShape()) : nullptr;
}

} // namespace

Tensor holdUnrounded(graph::Builder &builder, const Tensor &tensor) {
  if (!isHalf(tensor.type))
    return tensor;
  return {convertEach<arith::ExtFOp>(builder, tensor.value, builder.getF32Type()), tensor.type};
}

void holdAlike(graph::Builder &builder, llvm::MutableArrayRef<Tensor> tensors) {
  if (llvm::any_of(tensors, isUnrounded))
    for (Tensor &tensor : tensors)
      tensor = holdUnrounded(builder, tensor);
}

Tensor roundToType(graph::Builder &builder, const Tensor &tensor) {
  if (!isUnrounded(tensor))
    return tensor;
  Type type = graph::getScalarType(builder.getContext(), tensor.type);
  Value redone = redoOnStored(builder, tensor.value, type, maxCacheSteps);
  return {redone ? redone : convertEach<arith::TruncFOp>(builder, tensor.value, type), tensor.type};
}

} // namespace tencast::importer
