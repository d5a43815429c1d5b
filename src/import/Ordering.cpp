// Emits the ops that work in order.
#include "import/Ordering.h"

#include "graph/Scatters.h"
#include "import/Bits.h"
#include "import/Unrounded.h"

#include "tencast.h"

namespace tencast::importer {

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

Error checkElementIndices(NodeBuilder &node, const Tensor &data, const Tensor &indices,
                          int64_t axis) {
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

Tensor accumulateAxis(TensorBuilder &emitter, const Tensor &x, int64_t axis, double identity,
                      Combiner combine, bool reverses, bool isExclusive) {
  Tensor terms = emitter.widen(reverses ? emitter.reverse(x, axis) : x);
  if (isExclusive)
    terms = emitter.map(x.getShape(), [&](Point &point) {
      return point.readPadded(terms, replace(point.getPosition(), axis, point[axis] - 1),
                              point.constant(terms.type, identity));
    });
  Tensor totals = emitter.cast(scan(emitter, terms, axis, combine), x.type);
  return reverses ? emitter.reverse(totals, axis) : totals;
}

Tensor scatter(TensorBuilder &emitter, const Tensor &base, const Tensor &indices,
               const Tensor &updates, Combiner combine) {
  std::array rows{base, updates};
  holdAlike(emitter.getBuilder(), rows);
  return {emitter.getBuilder().scatter(rows[0].value, indices.value, rows[1].value,
                                       onValues(combine, base.type)),
          base.type};
}

static ElementType getSortKeyType(ElementType type) {
  return getInfo(type).bytes == sizeof(int64_t) ? ElementType::Int64 : ElementType::Int32;
}

Scalar getSortKey(const Scalar &x) {
  ElementType type = getSortKeyType(x.getType());
  double signBit = -std::ldexp(1.0, int(getInfo(type).bits) - 1);
  if (!isFloat(x.getType())) {
    bool isTooLarge = !isSigned(x.getType()) && getInfo(x.getType()).bits == getInfo(type).bits;
    return isTooLarge ? x.bitcast(type) ^ signBit : x.to(type);
  }
  Scalar number = x.to(getComputeType(x.getType()));
  Scalar bits = number.bitcast(type);
  Scalar magnitude = abs(number).bitcast(type);
  Scalar key = select(bits < 0, -magnitude, magnitude);
  return select(isNaN(number), ~bits.constant(signBit), key);
}

/// The places of the first `count` elements. A key of 32 bits and its place share one int64, which
/// takes one instruction to compare or to move.
static Tensor sortPlaces(TensorBuilder &emitter, const Tensor &tensor, const Expr &count,
                         bool descending) {
  constexpr ElementType int64 = ElementType::Int64;
  constexpr int64_t placeBits = 32;
  int64_t axis = tensor.getRank() - 1;
  bool isPacked = getSortKeyType(tensor.type) != int64;
  Tensor keys = emitter.map(tensor.getShape(), [&](Point &point) {
    Scalar key = getSortKey(point.read(tensor));
    key = (descending ? ~key : key).to(int64);
    return isPacked ? (key << placeBits) | point.index(point[axis]) : key;
  });
  auto precedes = [&](graph::Body &body, ValueRange lhs, ValueRange rhs) {
    Scalar first(body, lhs[0], int64);
    Scalar second(body, rhs[0], int64);
    Scalar isBefore = first < second;
    if (isPacked)
      return Values{isBefore.getValue()};
    Scalar isEarlier = Scalar(body, lhs[1], int64) < Scalar(body, rhs[1], int64);
    return Values{(isBefore | ((first == second) & isEarlier)).getValue()};
  };
  graph::Builder &builder = emitter.getBuilder();
  if (isPacked) {
    Tensor sorted = count == 1 ? emitter.reduce(keys, axis, Reduction::Min)
                               : Tensor{builder.sort(keys.value, count, precedes)[0], int64};
    return emitter.unary(sorted, [](Scalar both) { return keepBits(both, placeBits); });
  }
  Tensor places = getPositions(emitter, tensor.getShape(), axis);
  return count == 1 ? emitter.reduceWithIndex(keys, places, axis, Reduction::Min, false).second
                    : Tensor{builder.sort({keys.value, places.value}, count, precedes)[1], int64};
}

Sorted sort(TensorBuilder &emitter, const Tensor &tensor, const Expr &count, bool descending) {
  Tensor places = sortPlaces(emitter, tensor, count, descending);
  // A key has lost the sign of a zero and the bits of a NaN.
  Tensor values = emitter.map(places.getShape(), [&](Point &point) {
    return point.gather(tensor, point.getPosition(), tensor.getRank() - 1, point.read(places));
  });
  return {values, places};
}

Expected<Expr> getWantedCount(NodeBuilder &node, Tensor k, const Expr &extent) {
  std::string problem = "'k' must be between 0 and the extent " + extent.str();
  if (node.getKnownValues().find(k)) {
    TENCAST_TRY(Expr count, node.getExpr(k, "k"));
    TENCAST_CHECK(node.require({count, extent - count}, problem + ", but is " + count.str()));
    return count;
  }
  TENCAST_CHECK(node.requireEqual(k.getElementCount(), 1, "'k' must have one element"));
  k = node.map({}, [&](Point &point) { return point.readOnly(k).to(ElementType::Int64); });
  auto fits = [&](Point &point, Scalar k) { return (k >= 0) & (k <= point.index(extent)); };
  node.assertEach(k, fits, TENCAST_BAD_DIMENSION, problem);
  return node.defineSize(k, "k", extent);
}

Tensor numberAlong(TensorBuilder &node, ArrayRef<Expr> shape, ArrayRef<int64_t> axes) {
  Exprs extents = graph::permute(shape, axes);
  bool isShort = llvm::isInt<32>(product(extents).getRange().max);
  return node.map(shape, [&](Point &point) {
    return point.index(
        getOffset(graph::permute(point.getPosition(), axes), getDenseStrides(extents)),
        isShort ? ElementType::Int32 : ElementType::Int64);
  });
}

/// Two passes of simple steps are faster than one that carries each value with its position.
Tensor locateExtreme(TensorBuilder &node, const Tensor &input, const Tensor &positions,
                     ArrayRef<int64_t> axes, Reduction kind, bool takesLast) {
  Tensor x = node.widen(input);
  Tensor best = node.reduce(x, axes, kind);
  Reduction choice = takesLast ? Reduction::Max : Reduction::Min;
  Tensor candidates = node.map(x.getShape(), [&](Point &point) {
    Scalar element = point.read(x);
    Scalar isBest = element == point.read(best);
    if (isFloat(x.type))
      isBest = isBest | isNaN(element);
    ElementType type = positions.type;
    Scalar position = point.read(positions);
    return select(isBest, position, point.constant(type, node.getIdentity(choice, type, type)));
  });
  return node.reduce(candidates, axes, choice);
}

Tensor numberTrue(TensorBuilder &emitter, const Tensor &flags) {
  bool fitsInt32 = flags.getExtent(0).getRange().max <= std::numeric_limits<int32_t>::max();
  Tensor ones = emitter.cast(flags, fitsInt32 ? ElementType::Int32 : ElementType::Int64);
  Tensor totals = scan(emitter, ones, 0, std::plus());
  return emitter.map(flags.getShape(),
                     [&](Point &point) { return point.read(totals).to(ElementType::Int64) - 1; });
}

Expected<Tensor> findTrue(NodeBuilder &node, const Tensor &flags, StringRef what) {
  Tensor total = node.reduce(node.cast(flags, ElementType::Int64), 0, Reduction::Sum);
  Expr count;
  if (node.getKnownValues().getDependence(total.value) <= Dependence::Weights) {
    TENCAST_TRY(count, node.getExpr(total, what));
  } else {
    count = node.defineSize(total, what, flags.getExtent(0));
  }
  Tensor numbers = numberTrue(node, flags);
  Tensor places = node.map(flags.getShape(), [&](Point &point) {
    return select(point.read(flags), point.read(numbers), -1);
  });
  Tensor found = scatter(node, node.fill(count, ElementType::Int64, 0), places,
                         getPositions(node, flags.getShape(), 0));
  for (StringRef fact : {graph::filtersAttribute, graph::namesRowsOnceAttribute})
    found.value.getDefiningOp()->setAttr(fact, node.getBuilder().getUnitAttr());
  return found;
}

Expected<Tensor> unravel(TensorBuilder &emitter, const Tensor &offsets, ArrayRef<Expr> shape) {
  if (shape.empty())
    return emitter.fill({0, offsets.getExtent(0)}, ElementType::Int64, 0);
  Tensors coordinates;
  for (int64_t axis : getAxisRange(0, std::ssize(shape)))
    coordinates.push_back(emitter.map({1, offsets.getExtent(0)}, [&](Point &point) {
      // Vectors divide only floats. Float64 is exact for every offset in a tensor.
      constexpr ElementType real = ElementType::Float64;
      Scalar offset = point.read(offsets).to(real);
      auto countBlocks = [&](int64_t first) {
        return floor(offset / point.index(product(shape.drop_front(first)), real));
      };
      Scalar steps = countBlocks(axis + 1);
      if (axis > 0)
        steps = steps - countBlocks(axis) * point.index(shape[axis], real);
      return steps.to(ElementType::Int32).to(ElementType::Int64);
    }));
  return emitter.concat(coordinates, 0);
}

} // namespace tencast::importer
