// Operators that accumulate along an axis.
#include "graph/Scans.h"
#include "import/Ordering.h"
#include "import/onnx/Node.h"

namespace tencast::onnx {
namespace {

Expected<Tensor> accumulate(Node &node, double identity, Combiner combine) {
  Tensor x = node.getInput(0);
  TENCAST_TRY(Ints axes, node.getInts(node.getInput(1), "axis"));
  if (axes.size() != 1)
    return makeError("'axis' must have one element, but has {0}", axes.size());
  TENCAST_TRY(int64_t axis, normalizeAxis(axes.front(), x.getRank()));
  return accumulateAxis(node, x, axis, identity, combine, node.getFlag("reverse"),
                        node.getFlag("exclusive"));
}

/// A prefix is held as its largest element, and the sum of the others' `exp(element - largest)`.
/// Nothing overflows, and a small sum keeps its digits. That sum is a float64, so it does not
/// drift.
Expected<Tensor> lowerLogCumSumExp(Node &node) {
  Tensor x = node.widen(node.getInput(0));
  TENCAST_TRY(int64_t axis, node.getAxis(0, x.getRank()));
  auto extend = [&](graph::Body &body, ValueRange prefix, ValueRange next) {
    Scalar largest(body, prefix[0], x.type);
    Scalar others(body, prefix[1], ElementType::Float64);
    Scalar element(body, next[0], x.type);
    Scalar later(body, next[1], ElementType::Float64);
    // The difference of two equal infinities would be NaN.
    Scalar distance = abs(element.to(others.getType()) - largest.to(others.getType()));
    Scalar ratio = select(element == largest, 1, exp(-distance));
    Scalar rises = element > largest;
    Scalar scaled = (select(rises, others, later) + 1) * ratio;
    return Values{max(largest, element).getValue(),
                  (select(rises, later, others) + scaled).getValue()};
  };
  Tensor zeros = node.fill(x.getShape(), ElementType::Float64, 0);
  Values prefixes = node.getBuilder().scan({x.value, zeros.value}, axis, extend);
  prefixes[0].getDefiningOp()->setAttr(graph::associativeAttribute,
                                       node.getBuilder().getUnitAttr());
  Tensor logs = node.binary(
      {prefixes[0], x.type}, {prefixes[1], zeros.type},
      [](Scalar largest, Scalar others) { return largest + others.apply<math::Log1pOp>(); });
  return node.cast(logs, node.getInput(0).type);
}

} // namespace

Operators getScanOperators() {
  return {
      {"CumProd", "nx", [](Node &node) { return accumulate(node, 1, std::multiplies()); }},
      {"CumSum", "nx", [](Node &node) { return accumulate(node, 0, std::plus()); }},
      {"LogCumSumExp", "f", lowerLogCumSumExp},
  };
}

} // namespace tencast::onnx
