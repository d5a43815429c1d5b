// Sorting, which is always stable.
#include "import/stablehlo/Scalars.h"

namespace tencast::stablehlo {
namespace {

using Precedes = llvm::function_ref<Scalar(Point &, ArrayRef<Scalar>, ArrayRef<Scalar>)>;

/// The first `count` along the last axis, and then where they were.
Expected<Tensors> sortLines(Node &node, Tensors inputs, const Expr &count, Precedes precedes) {
  TENCAST_CHECK(node.require(INT32_MAX - inputs[0].getShape().back(),
                             "the axis is past the limit of 2^31 - 1 elements"));
  inputs.push_back(node.map(inputs[0].getShape(), [](Point &at) {
    return at.index(at.getPosition().back(), ElementType::Int32);
  }));
  auto compare = [&](graph::Body &body, ValueRange lhs, ValueRange rhs) {
    Point at(body);
    Scalars first = toScalars(body, lhs, inputs);
    Scalars second = toScalars(body, rhs, inputs);
    Scalar isEarlier = first.pop_back_val() < second.pop_back_val();
    Scalar isBefore = precedes(at, first, second);
    Scalar isAfter = precedes(at, second, first);
    return Values{select(isBefore == isAfter, isEarlier, isBefore).getValue()};
  };
  return toTensors(node.getBuilder().sort(getValues(inputs), count, compare), inputs);
}

/// The first `count` along an axis, in the order of the operation's region.
Expected<Tensors> sortByRegion(Node &node, Tensors inputs, int64_t axis, const Expr &count) {
  TENCAST_CHECK(conformAll(node, inputs));
  Ints order = getOtherAxes({axis}, inputs[0].getRank());
  order.push_back(axis);
  for (Tensor &input : inputs)
    input = node.transpose(input, order);
  // The region takes both elements of each operand before those of the next.
  auto pairUp = [operands = node.getComplexInputs()]<typename T>(ArrayRef<T> lhs, ArrayRef<T> rhs) {
    SmallVector<T> pairs;
    for (size_t index = 0; !lhs.empty(); ++index)
      for (ArrayRef<T> *side : {&lhs, &rhs})
        for (int part = 0; part <= int(operands[index].isComplex()); ++part)
          pairs.push_back(side->consume_front());
    return pairs;
  };
  mlir::Region &region = node.op->getRegion(0);
  SmallVector<ElementType> types = getTypes(inputs);
  TENCAST_CHECK(
      checkScalarRegion(region, pairUp(ArrayRef(types), ArrayRef(types)), ElementType::Bool));
  auto precedes = [&](Point &at, ArrayRef<Scalar> lhs, ArrayRef<Scalar> rhs) {
    return evaluate(at, region, pairUp(lhs, rhs))[0];
  };
  TENCAST_TRY(Tensors sorted, sortLines(node, inputs, count, precedes));
  sorted.pop_back();
  for (Tensor &result : sorted)
    result = node.transpose(result, graph::invertPermutation(order));
  return sorted;
}

Expected<Tensors> lowerSort(Node &node) {
  int64_t rank = node.inputs[0].getRank();
  int64_t axis = readInt(node.op, "dimension", -1);
  axis += axis < 0 ? rank : 0;
  TENCAST_CHECK(expectAxes({axis}, rank));
  return sortByRegion(node, node.inputs, axis, node.inputs[0].getExtent(axis));
}

/// It is exact, as XLA's is on the CPU. The operands are the inputs, their initial values, and
/// perhaps `k`.
Expected<Tensors> lowerApproximateTopK(Node &node) {
  TENCAST_TRY(int64_t axis, node.getAxis("reduction_dim", node.inputs[0].getRank()));
  // A result that is not aggregated is longer than `k`.
  Exprs declared = node.getResultShape();
  Exprs count{axis < std::ssize(declared) ? declared[axis] : -1};
  if (node.inputs.size() % 2 == 1) {
    TENCAST_TRY(count, node.getSizes(node.inputs.back(), 1));
  }
  TENCAST_CHECK(node.require({count[0], node.inputs[0].getExtent(axis) - count[0]},
                             "'k' is not known, or is more than there is"));
  return sortByRegion(node, Tensors(ArrayRef(node.inputs).take_front(node.inputs.size() / 2)), axis,
                      count[0]);
}

Expected<Tensors> lowerTopK(Node &node) {
  Tensor x = node.inputs[0];
  Exprs count{readInt(node.op, "k", -1)};
  if (node.inputs.size() > 1) {
    TENCAST_TRY(count, node.getSizes(node.inputs[1], 1));
  }
  TENCAST_CHECK(expect(x.getRank() > 0, "the operand has an axis"));
  TENCAST_CHECK(
      node.require({count[0], x.getShape().back() - count[0]}, "'k' is more than there is"));
  return sortLines(node, {x}, count[0], [&](Point &, ArrayRef<Scalar> lhs, ArrayRef<Scalar> rhs) {
    if (!readInt(node.op, "largest", 1))
      std::swap(lhs, rhs);
    if (!isFloat(x.type))
      return lhs[0] > rhs[0];
    Scalar key = getOrderKey(lhs[0]);
    return key > getOrderKey(rhs[0]);
  });
}

} // namespace

Operators getSortOperators() {
  return {
      {"sort", atLeast(1), lowerSort, 1, ComplexUse::Whole},
      {"chlo.top_k", 1, lowerTopK},
      {"@ApproxTopK", atLeast(2), lowerApproximateTopK, 1},
      {"@stablehlo.dynamic_approx_top_k", atLeast(3), lowerApproximateTopK, 1},
      {"@mhlo.topk", 1, lowerTopK},
      {"@stablehlo.dynamic_top_k", 2, lowerTopK},
  };
}

} // namespace tencast::stablehlo
