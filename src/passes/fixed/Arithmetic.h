// Real numbers as integers times known factors, and arithmetic on them that bounds its own error.
#pragma once

#include "import/Scalar.h"
#include "passes/fixed/Table.h"

namespace tencast::passes::fixed {

using importer::Scalar;

/// Integers are kept below this, which leaves a bit for roundings and for one difference.
constexpr double maxInteger = 0x1p30;

/// An `i32` in a map's body.
struct Integer {
  Value value;
  Interval range;

  double getMagnitude() const { return double(std::max(-range.min, range.max)); }
};

struct Term {
  Integer integer;
  Table factor;
};

/// Stands for a float that is within `error` of `clamp(sum of the terms + offset, least, most)`.
/// Scaling, adding and clamping only change this description, and emit no code.
struct Affine {
  SmallVector<Term, 1> terms;
  Table offset = 0;
  Table least = -HUGE_VAL;
  Table most = HUGE_VAL;
  Table error = 0;

  bool isConstant() const { return terms.empty(); }
  bool isClamped() const { return !least.is(-HUGE_VAL) || !most.is(HUGE_VAL); }
  /// A bound on every partial sum.
  Table getMagnitude() const;
  Affine atLeast(const Table &bound) const;
  Affine atMost(const Table &bound) const;
};

/// The case of one integer, which counts a positive unit.
struct Scaled {
  Integer integer;
  Table unit;
  Table error = 0;

  operator Affine() const { // NOLINT(google-explicit-constructor)
    return {.terms = {{integer, unit}}, .error = error};
  }
};

/// What a caller needs of a unit.
struct Needs {
  Axes sharedAxes;          ///< The unit must not vary along these.
  double most = maxInteger; ///< The integer's magnitude must not be larger.
};

/// Emits into one map's body. Only `graph.rescale` has a product of more than 32 bits.
class Arithmetic {
public:
  explicit Arithmetic(graph::Body &body) : body(body) {}

  Scalar use(Value word) const { return {body, word, ElementType::Int32}; }
  Scalar use(const Integer &integer) const { return use(integer.value); }
  /// The table's values must be whole.
  Scalar read(const Table &table) const { return use(table.read(body, body.getI32Type())); }
  /// `values[index]`, from a new constant.
  Value lookUp(ArrayRef<double> values, const Scalar &index, Type type) const;
  Scalar lookUp(ArrayRef<double> values, const Scalar &index) const {
    return use(lookUp(values, index, body.getI32Type()));
  }
  Axes getAllAxes() const { return llvm::to_vector(llvm::seq<int64_t>(body.getPosition().size())); }

  Affine scale(const Affine &x, const Table &factor);
  Affine add(const Affine &lhs, const Affine &rhs);
  Affine multiply(const Affine &lhs, const Affine &rhs);
  Affine maximum(const Affine &lhs, const Affine &rhs);
  Affine choose(Value condition, const Affine &yes, const Affine &no);

  /// Computes the number as one integer: exactly if it can, and otherwise in as many bits as fit.
  Scaled compute(const Affine &x, const Needs &needs = {}) { return computeAlike(x, needs)[0]; }
  /// Nothing unless the number is exact, and a whole multiple of such a unit. A few constants are
  /// taken to be, if they are what bytes dequantise to: `simplify` folds the weights of a tiny
  /// layer.
  std::optional<Scaled> computeExactly(const Affine &x, const Needs &needs = {});

  /// The nearest integer to `steps`, plus `zero`, within `limits`. Nothing unless that is certain
  /// to be right for all values but those very near a tie, and off by at most 1 for those.
  std::optional<Integer> quantize(const Affine &steps, const Table &zero, Interval limits);

  graph::Body &body;

private:
  /// With one unit for all.
  SmallVector<Scaled, 2> computeAlike(ArrayRef<Affine> numbers, const Needs &needs = {});
  std::optional<Scaled> recoverBytes(const Table &constants, const Needs &needs);
  Scaled computeIn(const Affine &x, const Table &unit);
  /// `integer * factor`, to a whole number. Adds its own error to `error`.
  Scalar emitTerm(const Integer &integer, const Table &factor, bool mayBeCoarse, Table &error);
  std::optional<Scalar> rescaleOnce(const Affine &steps);
  Integer dropSaturated(const Affine &steps);
  Integer emitClamp(Integer x, const Table &least, const Table &most);
};

/// `x * multiplier / 2^(31 + shift)`, as `graph.rescale` rounds it.
inline Scalar rescale(const Scalar &x, const Scalar &multiplier, const Scalar &shift = 0) {
  return x.apply<graph::RescaleOp>(multiplier, shift);
}
inline Scalar shiftLeft(const Scalar &x, const Scalar &bits) {
  return x.apply<arith::ShLIOp>(bits);
}
inline Scalar shiftRight(const Scalar &x, const Scalar &bits) {
  return x.apply<arith::ShRSIOp>(bits);
}
/// `x / 2^bits`, to the nearest integer and with ties to even, for at least one bit.
Scalar shiftToEven(const Scalar &x, const Scalar &bits);

} // namespace tencast::passes::fixed
