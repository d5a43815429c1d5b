// Builds graph operations.
#include "graph/Builder.h"

#include "graph/Weights.h"

namespace tencast::graph {
namespace {

mlir::DenseElementsAttr makeDenseValue(mlir::RankedTensorType type, const Blob &bytes) {
  ArrayRef<char> raw(bytes.data.get(), bytes.size);
  if (!type.getElementType().isInteger(1))
    return mlir::DenseElementsAttr::getFromRawBuffer(type, raw);
  SmallVector<bool> values(raw.begin(), raw.end());
  return mlir::DenseElementsAttr::get(type, ArrayRef<bool>(values));
}

Exprs getBroadcastPosition(ArrayRef<Expr> position, ArrayRef<Expr> shape) {
  Exprs at(position.take_back(shape.size()));
  for (auto [index, extent] : llvm::zip_equal(at, shape))
    if (extent == 1)
      index = 0;
  return at;
}

/// Where in a tensor of shape `from` each element of its reshape to `to` lies. Runs of axes with
/// equal products are mapped separately, which keeps the expressions short.
Exprs getReshapePosition(ArrayRef<Expr> from, ArrayRef<Expr> to) {
  Exprs indices = getIndices(to);
  Exprs position;
  size_t start = 0;
  while (position.size() < from.size()) {
    ArrayRef<Expr> source = from.drop_front(position.size());
    ArrayRef<Expr> target = to.drop_front(start);
    [&] {
      for (size_t sourceAxes = 1; sourceAxes <= source.size(); ++sourceAxes)
        for (size_t targetAxes = 0; targetAxes <= target.size(); ++targetAxes)
          if (product(source.take_front(sourceAxes)) == product(target.take_front(targetAxes))) {
            source = source.take_front(sourceAxes);
            target = target.take_front(targetAxes);
            return;
          }
    }();
    Expr offset = getOffset(ArrayRef(indices).slice(start, target.size()), getDenseStrides(target));
    llvm::append_range(position, delinearize(offset, source));
    start += target.size();
  }
  return position;
}

Exprs withoutCertainties(ArrayRef<Expr> conditions) {
  Exprs open;
  for (const Expr &condition : conditions)
    if (!condition.isNonNegative() && !llvm::is_contained(open, condition))
      open.push_back(condition);
  return open;
}

void buildCombiner(Operation *op, ValueRange inputs, Builder::Combine combine) {
  mlir::Block &block = op->getRegion(0).emplaceBlock();
  for (size_t i = 0; i < 2 * inputs.size(); ++i)
    block.addArgument(getElementType(inputs[i % inputs.size()]), op->getLoc());
  Body body(op->getLoc(), &block, {});
  ValueRange elements = block.getArguments();
  YieldOp::create(
      body, combine(body, elements.take_front(inputs.size()), elements.take_back(inputs.size())));
}

} // namespace

Body::Body(mlir::Location location, mlir::Block *block, ArrayRef<Expr> shape)
    : ImplicitLocOpBuilder(location, block, block->end()), position(getIndices(shape)) {}

Value Body::read(Value tensor, ArrayRef<Expr> at, ArrayRef<Expr> guards, ValueRange dynamic) {
  Exprs open = withoutCertainties(guards);
  auto neverHolds = [](const Expr &guard) { return provablyLess(guard, 0); };
  if (llvm::any_of(open, neverHolds) || getTensorType(tensor).getElementCount() == 0)
    return op<arith::ConstantOp>(getZeroAttr(getElementType(tensor)));
  return op<ReadOp>(getElementType(tensor), tensor, dynamic, at, ArrayRef<Expr>(open));
}

Value Body::readBroadcast(Value tensor) {
  return read(tensor, getBroadcastPosition(position, getShape(tensor)));
}

Value Body::index(const Expr &expr) {
  if (expr.isConstant())
    return intConstant(getI64Type(), expr.getConstantTerm());
  return op<IndexOp>(getI64Type(), ArrayRef<Expr>(expr));
}

Value Body::within(ArrayRef<Expr> guards) {
  Exprs open = withoutCertainties(guards);
  if (open.empty())
    return intConstant(getI1Type(), 1);
  return op<WithinOp>(getI1Type(), ArrayRef<Expr>(open));
}

Value Body::floatConstant(Type type, double value) {
  return op<arith::ConstantOp>(getFloatAttr(type, value));
}

Value Body::intConstant(Type type, int64_t value) {
  llvm::APInt bits = llvm::APInt(64, value, /*isSigned=*/true);
  return op<arith::ConstantOp>(getIntegerAttr(type, bits.trunc(type.getIntOrFloatBitWidth())));
}

Exprs getBoundsGuards(ArrayRef<Expr> position, ArrayRef<Expr> shape) {
  Exprs guards;
  for (auto [index, extent] : llvm::zip_equal(position, shape))
    guards.append({index, extent - 1 - index});
  return withoutCertainties(guards);
}

Value Builder::constant(TensorType type, const Blob &bytes, StringRef name, StringRef file,
                        int64_t offset) {
  if (type.getElementCount().getConstantTerm() <= maxInlineElements) {
    auto shape = llvm::map_to_vector(type.getShape(), std::mem_fn(&Expr::getConstantTerm));
    auto dense = mlir::RankedTensorType::get(shape, type.getElementType());
    return ConstantOp::create(*this, type, makeDenseValue(dense, bytes));
  }
  std::string key = getContext()->getLoadedDialect<GraphDialect>()->getWeights().makeKey(name);
  auto weight = WeightOp::create(*this, type, getStringAttr(key),
                                 file.empty() ? nullptr : getStringAttr(file),
                                 file.empty() ? nullptr : getI64IntegerAttr(offset));
  setBytes(weight, bytes);
  return weight;
}

Value Builder::map(ArrayRef<Expr> shape, llvm::function_ref<Value(Body &)> compute) {
  // The element type is known only once the body is built.
  auto result = MapOp::create(*this, TensorType::get(shape, getF32Type()));
  Body body(getLoc(), &result.getRegion().emplaceBlock(), shape);
  {
    // Whatever `compute` builds outside the body must come before the map.
    InsertionGuard guard(*this);
    setInsertionPoint(result);
    Value element = compute(body);
    YieldOp::create(body, element);
    result.getResult().setType(TensorType::get(shape, element.getType()));
  }
  return result;
}

Value Builder::transpose(Value tensor, ArrayRef<int64_t> permutation) {
  if (llvm::is_sorted(permutation))
    return tensor;
  return map(permute(getShape(tensor), permutation), [&](Body &body) {
    return body.read(tensor, permute(body.getPosition(), invertPermutation(permutation)));
  });
}

Value Builder::reshape(Value tensor, ArrayRef<Expr> shape) {
  if (getShape(tensor) == shape)
    return tensor;
  return map(shape, [&](Body &body) {
    return body.read(tensor, getReshapePosition(getShape(tensor), shape));
  });
}

Value Builder::broadcast(Value tensor, ArrayRef<Expr> shape) {
  if (getShape(tensor) == shape)
    return tensor;
  return map(shape, [&](Body &body) { return body.readBroadcast(tensor); });
}

Value Builder::concat(ValueRange tensors, int64_t axis) {
  Exprs shape(getShape(tensors[0]));
  for (Value tensor : tensors.drop_front())
    shape[axis] += getShape(tensor)[axis];
  return ConcatOp::create(*this, TensorType::get(shape, getElementType(tensors[0])), tensors, axis);
}

Values Builder::reduce(ValueRange inputs, ArrayRef<int64_t> axes,
                       ArrayRef<mlir::Attribute> identities, Combine combine) {
  SmallVector<int64_t> sorted(axes);
  llvm::sort(sorted);
  Exprs shape(getShape(inputs[0]));
  for (int64_t axis : axes)
    shape[axis] = 1;
  SmallVector<Type> types;
  for (Value input : inputs)
    types.push_back(TensorType::get(shape, getElementType(input)));

  auto result = ReduceOp::create(*this, types, inputs, sorted, getArrayAttr(identities));
  buildCombiner(result, inputs, combine);
  return result.getResults();
}

Values Builder::scan(ValueRange inputs, int64_t axis, Combine combine) {
  auto result = ScanOp::create(*this, inputs.getTypes(), inputs, axis);
  buildCombiner(result, inputs, combine);
  return result.getResults();
}

Value Builder::scatter(Value base, Value indices, Value updates, Combine combine) {
  auto result = ScatterOp::create(*this, base.getType(), base, indices, updates);
  buildCombiner(result, base, combine);
  return result;
}

Values Builder::sort(ValueRange inputs, const Expr &count, Combine precedes) {
  Exprs shape(getShape(inputs[0]));
  shape.back() = count;
  SmallVector<Type> types;
  for (Value input : inputs)
    types.push_back(TensorType::get(shape, getElementType(input)));
  auto result = SortOp::create(*this, types, inputs);
  buildCombiner(result, inputs, precedes);
  return result.getResults();
}

Value Builder::dot(Value lhs, Value rhs) {
  Exprs shape(getShape(lhs));
  shape.back() = getShape(rhs).back();
  return DotOp::create(*this, TensorType::get(shape, getElementType(lhs)), lhs, rhs);
}

Value Builder::conv(Value input, Value filter, const ConvWindow &window,
                    ArrayRef<Expr> outputExtents) {
  Exprs shape{getShape(input).front()};
  llvm::append_range(shape, outputExtents);
  shape.push_back(getShape(filter).back());
  return ConvOp::create(*this, TensorType::get(shape, getElementType(input)), input, filter,
                        ArrayRef(window.strides), ArrayRef(window.dilations),
                        ArrayRef<Expr>(window.padding), window.groups, window.isDirect);
}

void Builder::require(ArrayRef<Expr> conditions, const llvm::Twine &message) {
  Exprs open = withoutCertainties(conditions);
  if (!open.empty())
    RequireOp::create(*this, ArrayRef<Expr>(open), message.str());
}

void Builder::assertAll(Value conditions, int32_t status, const llvm::Twine &message) {
  auto axes = llvm::to_vector(llvm::seq(getTensorType(conditions).getRank()));
  if (getTensorType(conditions).getElementCount() != 1)
    conditions = reduce<arith::AndIOp>(conditions, axes, getBoolAttr(true));
  AssertOp::create(*this, conditions, status, message.str());
}

Exprs permute(ArrayRef<Expr> values, ArrayRef<int64_t> permutation) {
  Exprs permuted;
  for (int64_t source : permutation)
    permuted.push_back(values[source]);
  return permuted;
}

SmallVector<int64_t> invertPermutation(ArrayRef<int64_t> permutation) {
  SmallVector<int64_t> inverse(permutation.size());
  for (auto [target, source] : llvm::enumerate(permutation))
    inverse[source] = int64_t(target);
  return inverse;
}

} // namespace tencast::graph
