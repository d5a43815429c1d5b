// Recognises formulas on rows, such as a softmax, however many maps a model spends on them.
#pragma once

#include "graph/Maps.h"
#include "graph/Rows.h"

namespace tencast::passes {

class RowMatcher {
public:
  explicit RowMatcher(graph::RowFrame frame) : frame(std::move(frame)) {}

  /// What an aligned read reads, or null.
  Value getTensor(Value scalar) const {
    auto read = scalar.getDefiningOp<graph::ReadOp>();
    return read && frame.isAligned(read) ? skipViews(read.getTensor()) : nullptr;
  }

  /// The op that computes a scalar, in this map or an earlier one.
  template <typename Op>
  Op find(Value scalar) const {
    Value tensor = getTensor(scalar);
    auto map = tensor ? tensor.getDefiningOp<graph::MapOp>() : nullptr;
    return map ? find<Op>(map.getYielded()) : scalar.getDefiningOp<Op>();
  }

  /// The tensor whose row `scalar` reduces by the op `Combine`, or null.
  template <typename Combine>
  Value findReduced(Value scalar) const {
    Value source = getTensor(scalar);
    auto reduce = source ? source.getDefiningOp<graph::ReduceOp>() : nullptr;
    return reduce && frame.isAligned(reduce) && reducesBy<Combine>(reduce)
               ? skipViews(reduce.getInputs()[0])
               : nullptr;
  }

  template <typename Combine>
  static bool reducesBy(graph::ReduceOp reduce) {
    mlir::Block &body = *reduce.getBody();
    return reduce.getNumResults() == 1 && isa<Combine>(body.front()) &&
           body.front().getOperands() == body.getArguments() &&
           body.back().getOperand(0) == body.front().getResult(0);
  }

  /// Whether two reads, perhaps of different maps, give each point of the frame the same element.
  bool readAlike(Value lhs, Value rhs) const {
    auto locate = [&](Value scalar) -> std::pair<Value, Expr> {
      auto read = scalar.getDefiningOp<graph::ReadOp>();
      Value reader = read ? read->getParentOp()->getResult(0) : Value();
      if (!read || !graph::isUnconditional(read) || !frame.isPerPoint(reader))
        return {scalar, 0};
      return {read.getTensor(), graph::getDenseOffset(read).compose(frame.getPosition(reader))};
    };
    return locate(lhs) == locate(rhs);
  }

  /// The tensor of whose softmax `weight` is an element, or null.
  Value findSoftmaxInput(Value weight) const {
    auto share = find<arith::DivFOp>(weight);
    Value powers = share ? findReduced<arith::AddFOp>(share.getRhs()) : nullptr;
    auto power =
        powers && powers == getTensor(share.getLhs()) ? find<math::ExpOp>(share.getLhs()) : nullptr;
    auto shifted = power ? find<arith::SubFOp>(power.getOperand()) : nullptr;
    Value input = shifted ? findReduced<arith::MaximumFOp>(shifted.getRhs()) : nullptr;
    if (!input || input == getTensor(shifted.getLhs()))
      return input;
    // The map has inlined a transposition or a slice, which the reduction reads as a view.
    graph::ReadOp view = graph::getViewRead(input.getDefiningOp());
    return view && readAlike(view, shifted.getLhs()) ? input : nullptr;
  }

  graph::RowFrame frame;

private:
  Value skipViews(Value tensor) const {
    graph::ReadOp view = graph::getViewRead(tensor.getDefiningOp());
    return view && frame.isAligned(view) ? skipViews(view.getTensor()) : tensor;
  }
};

} // namespace tencast::passes
