// Canonical integer expressions. They are the extents of shapes, the index maps of reads, and the
// addresses in kernels.
#pragma once

#include "support/Error.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/Hashing.h"
#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringMap.h"

#include <compare>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace tencast {

struct Atom;
using AtomRef = std::shared_ptr<const Atom>;

/// Inclusive bounds. The extreme values of int64_t stand for "unbounded".
struct Interval {
  int64_t min;
  int64_t max;
};

/// A coefficient times a sorted, non-empty product of atoms.
struct Term {
  int64_t coefficient;
  llvm::SmallVector<AtomRef, 2> factors;
};

/// A value for each named dimension.
using DimValues = llvm::StringMap<int64_t>;

/// An immutable polynomial over atoms. Every operation simplifies, so `==` finds most equalities.
/// Each variable carries its own range, which is what lets `(64*i + j) / 64` become `i` when `j`
/// is below 64.
class Expr {
public:
  /// The largest value of a dimension that was given no bound.
  static constexpr int64_t unboundedDim = (int64_t(1) << 31) - 1;

  Expr(int64_t constant = 0) : constant(constant) {} // NOLINT(google-explicit-constructor)

  /// A named dimension. All uses of one name must have the same range.
  static Expr symbol(llvm::StringRef name, Interval range = {1, unboundedDim});
  /// The position along axis or loop `id`, in [0, extent). It is 0 if the extent is 1.
  static Expr index(int64_t id, const Expr &extent);
  /// The `id`th data-dependent index of a read, which is clamped to [0, extent).
  static Expr operand(int64_t id, const Expr &extent);
  static Expr fromAtom(AtomRef atom);
  static Expr fromTerm(Term term);

  /// Reads what `str` writes.
  static Expected<Expr> parse(llvm::StringRef text);
  /// As in `2*seq + i0{8} + floordiv(past{0..512}, 2)`: braces hold an index's extent, or a
  /// dimension's range if it is not the default. Unusual names stand in single quotes.
  std::string str() const;

  bool isConstant() const { return !terms; }
  std::optional<int64_t> asConstant() const {
    return terms ? std::nullopt : std::optional(constant);
  }
  /// The atom, if the expression is exactly one.
  const Atom *asAtom() const;
  int64_t getConstantTerm() const { return constant; }
  llvm::ArrayRef<Term> getTerms() const {
    return terms ? llvm::ArrayRef(*terms) : llvm::ArrayRef<Term>();
  }

  Interval getRange() const;
  /// Whether it is provably >= 0 for all values of the variables.
  bool isNonNegative() const;

  /// Replaces the variables for which `replacement` gives a value, all at once. The extents of the
  /// remaining indices are rewritten too.
  Expr substitute(llvm::function_ref<std::optional<Expr>(const Atom &)> replacement) const;
  /// Replaces index `i` by `indices[i]`.
  Expr compose(llvm::ArrayRef<Expr> indices) const;
  /// Replaces the dimensions that have a value.
  Expr bind(const DimValues &dims) const;
  /// The value, given those of the variables. Division by zero gives zero.
  int64_t evaluate(llvm::function_ref<int64_t(const Atom &)> variable) const;
  /// The value of an extent. Fails if a dimension is missing or the value might overflow.
  Expected<int64_t> evaluate(const DimValues &dims) const;

  /// Visits every atom, nested ones included, but does not enter the extents of indices.
  void walk(llvm::function_ref<void(const Atom &)> visit) const;
  bool usesIndex(int64_t id) const;
  /// `s` such that this is `s * index(id) + rest`, where neither `s` nor `rest` uses that index.
  std::optional<Expr> getStride(int64_t id) const;
  /// Joins `d * floordiv(x, d) + mod(x, d)` into `x`, as after flattening a reshaped index.
  Expr recombine() const;

  friend Expr operator+(const Expr &lhs, const Expr &rhs);
  friend Expr operator*(const Expr &lhs, const Expr &rhs);
  friend Expr operator-(const Expr &lhs, const Expr &rhs) { return lhs + rhs * -1; }
  Expr operator-() const { return *this * -1; }
  Expr &operator+=(const Expr &other) { return *this = *this + other; }
  Expr &operator*=(const Expr &other) { return *this = *this * other; }

  /// Structural, not numeric: false means "not known to be equal".
  friend bool operator==(const Expr &lhs, const Expr &rhs) { return compare(lhs, rhs) == 0; }
  /// An arbitrary but deterministic order, for sorting and for keys.
  static std::strong_ordering compare(const Expr &lhs, const Expr &rhs);
  struct Less {
    bool operator()(const Expr &lhs, const Expr &rhs) const { return compare(lhs, rhs) < 0; }
  };
  friend llvm::hash_code hash_value(const Expr &expr); // NOLINT(readability-identifier-naming)

private:
  static Expr fromTerms(std::vector<Term> terms, int64_t constant);

  int64_t constant;
  std::shared_ptr<const std::vector<Term>> terms; ///< Sorted; null if there are none.
};

/// What a polynomial cannot express: a variable, or an operation on two expressions.
struct Atom {
  enum Kind : uint8_t { Symbol, Index, Operand, FloorDiv, Mod, Min, Max };

  Kind kind;
  int64_t id = 0;   ///< Of an Index or an Operand.
  std::string name; ///< Of a Symbol.
  Expr lhs;         ///< The extent of an Index or an Operand, or else the first operand.
  Expr rhs;
  Interval range{};

  bool isVariable() const { return kind <= Operand; }
};

/// Divisors must be positive. `mod` is never negative.
Expr floorDiv(const Expr &numerator, const Expr &divisor);
Expr ceilDiv(const Expr &numerator, const Expr &divisor);
Expr mod(const Expr &numerator, const Expr &divisor);
Expr minimum(const Expr &lhs, const Expr &rhs);
Expr maximum(const Expr &lhs, const Expr &rhs);
/// The quotient, if `divisor` divides `numerator` as a polynomial.
std::optional<Expr> divideExactly(const Expr &numerator, const Expr &divisor);

inline bool provablyLess(const Expr &lhs, const Expr &rhs) {
  return (rhs - lhs - 1).isNonNegative();
}

llvm::raw_ostream &operator<<(llvm::raw_ostream &stream, const Expr &expr);

/// A shape, or a position in one.
using Exprs = llvm::SmallVector<Expr, 4>;

Expr product(llvm::ArrayRef<Expr> extents);
/// The strides, in elements, of a dense row-major tensor.
Exprs getDenseStrides(llvm::ArrayRef<Expr> shape);
/// `index(i, shape[i])` for each axis.
Exprs getIndices(llvm::ArrayRef<Expr> shape);
/// The sum of `position[i] * strides[i]`.
Expr getOffset(llvm::ArrayRef<Expr> position, llvm::ArrayRef<Expr> strides);
/// The position of the `offset`th element of a dense row-major tensor.
Exprs delinearize(const Expr &offset, llvm::ArrayRef<Expr> shape);
Exprs compose(llvm::ArrayRef<Expr> exprs, llvm::ArrayRef<Expr> indices);

} // namespace tencast
