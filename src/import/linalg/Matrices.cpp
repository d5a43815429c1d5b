// Applies TensorBuilder's operations to each part of a batch of matrices.
#include "import/linalg/Matrices.h"

namespace tencast::linalg {

Expected<Matrices> toMatrices(TensorBuilder &e, const ComplexTensor &x, bool isSquare) {
  if (x.getRank() < 2 || !isFloat(x.getType()))
    return makeError("an operand must hold matrices of floats, but is {0} {1}",
                     getInfo(x.getType()).name, describe(x.getShape()));
  Exprs shape(x.getShape());
  if (isSquare)
    shape.end()[-2] = shape.back();
  Exprs batched = join({product(ArrayRef(shape).drop_back(2)), ArrayRef(shape).take_back(2)});
  return x.mapParts([&](const Tensor &part) -> Expected<Tensor> {
    TENCAST_TRY(Tensor matrices, e.conform(part, shape, "the matrix"));
    return e.widen(e.reshape(matrices, batched));
  });
}

ComplexTensor restoreBatch(TensorBuilder &e, const ComplexTensor &x,
                           const ComplexTensor &original) {
  Exprs shape = join({original.getShape().drop_back(2), x.getShape().drop_front()});
  return x.mapParts([&](const Tensor &part) {
    return e.cast(e.reshape(part, shape), isFloat(part.type) ? original.getType() : part.type);
  });
}

Matrices makeZeros(TensorBuilder &e, const Matrices &model, const Expr &rows, const Expr &columns) {
  return model.mapParts(
      [&](const Tensor &part) { return e.fill({part.getExtent(0), rows, columns}, part.type, 0); });
}

Matrices makeIdentity(TensorBuilder &e, const Matrices &model, const Expr &rows,
                      const Expr &columns) {
  Tensor real = e.map({model.getExtent(0), rows, columns}, [&](Point &at) {
    return select(at.within({at[1] - at[2], at[2] - at[1]}), at.constant(model.getType(), 1), 0);
  });
  return makeComplex(e, real, model.isComplex());
}

Matrices transpose(TensorBuilder &e, const Matrices &a) {
  return a.mapParts([&](const Tensor &part) { return e.transpose(part, {0, 2, 1}); });
}

Matrices adjoint(TensorBuilder &e, const Matrices &a) { return conj(e, transpose(e, a)); }

Matrices getBlock(TensorBuilder &e, const Matrices &a, const Expr &row, const Expr &column,
                  const Expr &rows, const Expr &columns) {
  return a.mapParts([&](const Tensor &part) {
    return e.slice(part, {0, row, column}, {part.getExtent(0), rows, columns}, {1, 1, 1});
  });
}

Matrices setBlock(TensorBuilder &e, const Matrices &a, const Expr &row, const Expr &column,
                  const Matrices &block) {
  return update(e, a, block, {0, row, column});
}

ComplexTensor update(TensorBuilder &e, const ComplexTensor &base, const ComplexTensor &patch,
                     ArrayRef<Expr> origin, ArrayRef<Tensor> dynamic) {
  ComplexTensor whole = makeComplex(e, patch, base.isComplex());
  Tensor real = e.update(base.real, whole.real, origin, dynamic);
  return {real, base.isComplex() ? e.update(base.imag, whole.imag, origin, dynamic) : Tensor()};
}

ComplexTensor store(TensorBuilder &e, const ComplexTensor &x) {
  return x.mapParts([&](const Tensor &part) {
    Tensor copy = e.map(part.getShape(), [&](Point &at) { return at.read(part); });
    copy.value.getDefiningOp<graph::MapOp>().setPinned(true);
    return copy;
  });
}

Expr padForCache(const Expr &columns, ElementType type) {
  constexpr int64_t lineBytes = 64;
  int64_t line = lineBytes / getInfo(type).bytes;
  // An odd number of lines.
  return (floorDiv(ceilDiv(columns, line), 2) * 2 + 1) * line;
}

/// A product cannot read its operand through a negation, so an adjoint's sign is taken out of it.
static std::pair<Tensor, bool> splitSign(const Tensor &x) {
  auto map = x.value.getDefiningOp<graph::MapOp>();
  auto negation = map ? map.getYielded().getDefiningOp<arith::NegFOp>() : nullptr;
  auto read = negation ? negation.getOperand().getDefiningOp<graph::ReadOp>() : nullptr;
  if (read && read.getGuards().empty() && read.getTensor().getType() == map.getType() &&
      read.getPosition() == ArrayRef<Expr>(getIndices(x.getShape())))
    return {{read.getTensor(), x.type}, true};
  return {x, false};
}

Matrices multiply(TensorBuilder &e, const Matrices &a, const Matrices &b) {
  auto multiplyParts = [&](const Tensor &lhs, const Tensor &rhs) -> Expected<Tensor> {
    auto [left, isLeftNegated] = splitSign(lhs);
    auto [right, isRightNegated] = splitSign(rhs);
    Tensor result{e.getBuilder().dot(left.value, right.value), lhs.type};
    return isLeftNegated == isRightNegated ? result : e.unary(result, std::negate());
  };
  return llvm::cantFail(multiplyByParts(e, a, b, multiplyParts));
}

Matrices subtractProduct(TensorBuilder &e, const Matrices &c, const Matrices &a,
                         const Matrices &b) {
  Matrices products = multiply(e, a, b);
  return mapComplex(e, c.getShape(), [&](Point &at) {
    Complex element = read(at, c);
    return element - read(at, products);
  });
}

Tensor findLargest(TensorBuilder &e, const ComplexTensor &x, ArrayRef<int64_t> axes) {
  Tensor sizes = e.map(x.getShape(), [&](Point &at) { return maxOfAbs(read(at, x)); });
  return e.reduce(sizes, axes, Reduction::Max);
}

Expected<ComplexTensors> repeat(TensorBuilder &e, const Expr &count,
                                ArrayRef<ComplexTensor> initial, RepeatedStep step) {
  if (count == 0)
    return ComplexTensors(initial);
  if (count == 1)
    return step(0, initial);
  auto body = [&](const Expr &counter, ArrayRef<Tensor> parts) -> Expected<Iteration> {
    TENCAST_TRY(ComplexTensors next, step(counter, unflatten(parts, initial)));
    for (auto [tensor, first] : llvm::zip_equal(next, initial))
      tensor = makeComplex(e, tensor, first.isComplex());
    return Iteration{flatten(next)};
  };
  TENCAST_TRY(Tensors last, e.loop(count, {}, flatten(initial), body));
  return unflatten(last, initial);
}

} // namespace tencast::linalg
