// Emits the ops that work in order.
#include "import/onnx/Ordering.h"

#include "import/Unrounded.h"

namespace tencast::onnx {

static auto onValues(Combiner combine, ElementType type) {
  return [=](graph::Body &body, ValueRange lhs, ValueRange rhs) {
    return Values{combine ? combine({body, lhs[0], type}, {body, rhs[0], type}).getValue()
                          : rhs[0]};
  };
}

Tensor getPositions(TensorBuilder &emitter, ArrayRef<Expr> shape, int64_t axis) {
  return emitter.map(shape, [&](Point &point) { return point.index(point[axis]); });
}

Tensor take(TensorBuilder &emitter, const Tensor &tensor, int64_t axis, const Tensor &indices) {
  return emitter.map(replace(tensor.getShape(), axis, indices.getExtent(0)), [&](Point &point) {
    return point.gather(tensor, point.getPosition(), axis, point.read(indices, point[axis]));
  });
}

Error checkElementIndices(Node &node, const Tensor &data, const Tensor &indices, int64_t axis) {
  TENCAST_CHECK(checkRank(indices, data.getRank(), data.getRank(), "'indices'"));
  for (int64_t other : getAxisRange(0, data.getRank()))
    if (other != axis)
      TENCAST_CHECK(node.require(data.getExtent(other) - indices.getExtent(other),
                                 "the shape of the indices, " + describe(indices.getShape()) +
                                     ", is larger than " + describe(data.getShape())));
  node.assertIndices(indices, data.getExtent(axis));
  return Error::success();
}

Tensor scan(TensorBuilder &emitter, const Tensor &tensor, int64_t axis, Combiner combine) {
  return {emitter.getBuilder().scan(tensor.value, axis, onValues(combine, tensor.type))[0],
          tensor.type};
}

Tensor scatter(TensorBuilder &emitter, const Tensor &base, const Tensor &indices,
               const Tensor &updates, Combiner combine) {
  std::array rows{base, updates};
  holdAlike(emitter.getBuilder(), rows);
  return {emitter.getBuilder().scatter(rows[0].value, indices.value, rows[1].value,
                                       onValues(combine, base.type)),
          base.type};
}

Scalar isEquivalent(const Scalar &lhs, const Scalar &rhs) {
  Scalar a = lhs.to(getComputeType(lhs.getType()));
  Scalar b = rhs.to(a.getType());
  return isFloat(a.getType()) ? (a == b) | (isNaN(a) & isNaN(b)) : a == b;
}

Sorted sort(TensorBuilder &emitter, const Tensor &tensor, const Expr &count, bool descending) {
  auto precedes = [&](graph::Body &body, ValueRange lhs, ValueRange rhs) {
    Scalar low = Scalar(body, lhs[0], tensor.type).to(getComputeType(tensor.type));
    Scalar high = Scalar(body, rhs[0], tensor.type).to(low.getType());
    if (descending)
      std::swap(low, high);
    Scalar isBelow = isFloat(tensor.type) ? ~(low >= high) & ~isNaN(low) : low < high;
    Scalar isEarlier =
        Scalar(body, lhs[1], ElementType::Int64) < Scalar(body, rhs[1], ElementType::Int64);
    return Values{(isBelow | (isEquivalent(low, high) & isEarlier)).getValue()};
  };
  Tensor positions = getPositions(emitter, tensor.getShape(), tensor.getRank() - 1);
  Values results = emitter.getBuilder().sort({tensor.value, positions.value}, count, precedes);
  return {{results[0], tensor.type}, {results[1], ElementType::Int64}};
}

Tensor numberTrue(TensorBuilder &emitter, const Tensor &flags) {
  Tensor totals = scan(emitter, emitter.cast(flags, ElementType::Int64), 0, std::plus());
  return emitter.unary(totals, [](Scalar total) { return total - 1; });
}

Expected<Tensor> findTrue(Node &node, const Tensor &flags) {
  Tensor total = node.reduce(node.cast(flags, ElementType::Int64), 0, Reduction::Sum);
  Expr count;
  if (node.getKnownValues().getDependence(total.value) <= Dependence::Weights) {
    TENCAST_TRY(count, node.getExpr(total, "count"));
  } else {
    count = node.defineSize(total, "count", flags.getExtent(0));
  }
  Tensor numbers = numberTrue(node, flags);
  Tensor places = node.map(flags.getShape(), [&](Point &point) {
    return select(point.read(flags), point.read(numbers), -1);
  });
  return scatter(node, node.fill(count, ElementType::Int64, 0), places,
                 getPositions(node, flags.getShape(), 0));
}

Expected<Tensor> unravel(TensorBuilder &emitter, const Tensor &offsets, ArrayRef<Expr> shape) {
  if (shape.empty())
    return emitter.fill({0, offsets.getExtent(0)}, ElementType::Int64, 0);
  Tensors coordinates;
  for (int64_t axis : getAxisRange(0, std::ssize(shape)))
    coordinates.push_back(emitter.map({1, offsets.getExtent(0)}, [&](Point &point) {
      Scalar steps = point.read(offsets) / point.index(product(shape.drop_front(axis + 1)));
      return axis == 0 ? steps : steps % point.index(shape[axis]);
    }));
  return emitter.concat(coordinates, 0);
}

} // namespace tencast::onnx
