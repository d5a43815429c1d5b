// The vocabulary in which importers and passes write graph operations. It trusts its arguments:
// an importer checks the user's model first.
#pragma once

#include "graph/Graph.h"

namespace tencast::graph {

/// Builds the scalar body of a map or a reduction.
class Body : public mlir::ImplicitLocOpBuilder {
public:
  /// Inserts at the end of `block`; `shape` is the map's.
  Body(mlir::Location location, mlir::Block *block, ArrayRef<Expr> shape);

  /// Where in the result the element lies.
  const Exprs &getPosition() const { return position; }

  /// Zero where a guard is negative. `Expr::operand(i, extent)` stands for `dynamic[i]`.
  Value read(Value tensor, ArrayRef<Expr> at, ArrayRef<Expr> guards = {}, ValueRange dynamic = {});
  /// The element at this position, with NumPy's broadcasting: axes are matched from the last, and
  /// an extent of 1 repeats.
  Value readBroadcast(Value tensor);

  Value index(const Expr &expr);
  Value within(ArrayRef<Expr> guards);
  Value floatConstant(Type type, double value);
  Value intConstant(Type type, int64_t value);

  /// A scalar op, as in `body.op<arith::AddFOp>(x, y)`.
  template <typename Op, typename... Arguments>
  Value op(Arguments &&...arguments) {
    return Op::create(*this, getLoc(), std::forward<Arguments>(arguments)...);
  }

private:
  Exprs position;
};

/// The guards that keep `position` inside `shape`, less those that always hold.
Exprs getBoundsGuards(ArrayRef<Expr> position, ArrayRef<Expr> shape);

struct ConvWindow {
  SmallVector<int64_t> strides;
  SmallVector<int64_t> dilations;
  Exprs padding; ///< Before the first element of each spatial axis.
  int64_t groups = 1;
  bool isDirect = false;
};

class Builder : public mlir::ImplicitLocOpBuilder {
public:
  /// Constants with more elements than this stay out of the IR. Shapes, axes and scalars fit.
  static constexpr int64_t maxInlineElements = 16;

  /// Builds a body on two elements of each input.
  using Combine = llvm::function_ref<Values(Body &, ValueRange, ValueRange)>;

  using ImplicitLocOpBuilder::ImplicitLocOpBuilder;
  /// Inserts before `anchor`, with its location.
  explicit Builder(Operation *anchor) : ImplicitLocOpBuilder(anchor->getLoc(), anchor) {}

  /// A `graph.constant` if it is small, or else a `graph.weight`. If the bytes lie in a file, give
  /// its path and their offset.
  Value constant(TensorType type, const Blob &bytes, StringRef name, StringRef file = {},
                 int64_t offset = 0);

  Value map(ArrayRef<Expr> shape, llvm::function_ref<Value(Body &)> compute);
  /// `map`, with a body that only reads `tensor`; `locate` turns a position into where to read.
  Value view(Value tensor, ArrayRef<Expr> shape, llvm::function_ref<Exprs(const Exprs &)> locate) {
    return map(shape, [&](Body &body) { return body.read(tensor, locate(body.getPosition())); });
  }
  /// Axis `i` of the result is axis `permutation[i]` of `tensor`.
  Value transpose(Value tensor, ArrayRef<int64_t> permutation);
  /// `shape` must hold as many elements as `tensor`.
  Value reshape(Value tensor, ArrayRef<Expr> shape);
  Value broadcast(Value tensor, ArrayRef<Expr> shape);
  Value concat(ValueRange tensors, int64_t axis);

  /// Keeps the reduced axes, with extent 1. `combine` gets two partial results for each input.
  Values reduce(ValueRange inputs, ArrayRef<int64_t> axes, ArrayRef<mlir::Attribute> identities,
                Combine combine);
  /// Reduces with one binary op of `arith`, as in `reduce<arith::AddFOp>(x, {1}, zero)`.
  template <typename Op>
  Value reduce(Value input, ArrayRef<int64_t> axes, mlir::Attribute identity) {
    return reduce(input, axes, identity, [](Body &body, ValueRange lhs, ValueRange rhs) {
      return Values{body.op<Op>(lhs[0], rhs[0])};
    })[0];
  }

  Values scan(ValueRange inputs, int64_t axis, Combine combine);
  /// `combine` gets the old element and the update.
  Value scatter(Value base, Value indices, Value updates, Combine combine);
  /// The first `count` elements along the last axis. `precedes` gives one boolean.
  Values sort(ValueRange inputs, const Expr &count, Combine precedes);

  Value dot(Value lhs, Value rhs);
  Value conv(Value input, Value filter, const ConvWindow &window, ArrayRef<Expr> outputExtents);

  /// Has the run check that no condition is negative, unless that is certain.
  void require(ArrayRef<Expr> conditions, const llvm::Twine &message);
  /// Ends the run with `status` unless every element of the boolean tensor is true.
  void assertAll(Value conditions, int32_t status, const llvm::Twine &message);
};

/// `values[permutation[i]]` for each `i`.
Exprs permute(ArrayRef<Expr> values, ArrayRef<int64_t> permutation);
SmallVector<int64_t> invertPermutation(ArrayRef<int64_t> permutation);

} // namespace tencast::graph
