// Real numbers that are known while compiling, such as a scale for each channel.
#pragma once

#include "graph/Builder.h"

#include "llvm/ADT/SetVector.h"

namespace tencast::passes::fixed {

using Axes = SmallVector<int64_t>;

/// The op that gives a scalar of a map, and all that it depends on there.
llvm::SetVector<Operation *> collectOps(Value scalar);

/// A number for each position of a map. It is stored only along the axes on which it varies.
class Table {
public:
  Table(double value = 0) : values{value} {} // NOLINT(google-explicit-constructor)

  /// The axes on which a scalar of a map depends, through its reads and indices.
  static Axes findAxes(Value scalar);
  /// The values of a scalar that depends only on constants. Nothing if they are too many.
  static std::optional<Table> evaluate(Value scalar);

  bool isUniform() const { return values.size() == 1; }
  bool is(double value) const { return isUniform() && values[0] == value; }
  /// Those on which it varies.
  Axes getAxes() const;
  ArrayRef<double> getValues() const { return values; }
  double getLeast() const { return *llvm::min_element(values); }
  double getMost() const { return *llvm::max_element(values); }
  bool isFinite() const;

  Table map(llvm::function_ref<double(double)> function) const;
  Table zip(const Table &other, llvm::function_ref<double(double, double)> function) const;
  Table getMostAlong(ArrayRef<int64_t> axes) const;
  /// For a map of another rank, with the same last axis. It must vary on no other.
  Table withRank(int64_t rank) const;

  /// The element at the body's position. For a type of integers, the values must be whole.
  Value read(graph::Body &body, Type type) const;

private:
  /// Drops the axes of `fullShape` along which `all` repeats.
  Table(ArrayRef<int64_t> fullShape, ArrayRef<double> all);
  double get(ArrayRef<int64_t> position) const;

  SmallVector<int64_t> shape; ///< Empty if it is uniform.
  std::vector<double> values;
};

inline Table operator+(const Table &lhs, const Table &rhs) { return lhs.zip(rhs, std::plus()); }
inline Table operator-(const Table &lhs, const Table &rhs) { return lhs.zip(rhs, std::minus()); }
inline Table operator/(const Table &lhs, const Table &rhs) { return lhs.zip(rhs, std::divides()); }
inline Table operator*(const Table &lhs, const Table &rhs) {
  return lhs.zip(rhs, std::multiplies());
}
inline Table larger(const Table &lhs, const Table &rhs) {
  return lhs.zip(rhs, [](double x, double y) { return std::max(x, y); });
}
inline Table smaller(const Table &lhs, const Table &rhs) {
  return lhs.zip(rhs, [](double x, double y) { return std::min(x, y); });
}
inline Table magnitude(const Table &table) {
  return table.map([](double x) { return std::abs(x); });
}
/// Ties go to the even number.
inline Table nearest(const Table &table) {
  return table.map([](double x) { return std::nearbyint(x); });
}
/// The least power of two that is not below each value, or 1 for 0.
Table roundUpToPowerOfTwo(const Table &table);

/// A constant of integers or floats, before the map that `body` builds.
Value makeConstant(graph::Body &body, ArrayRef<int64_t> shape, ArrayRef<double> values, Type type);

} // namespace tencast::passes::fixed
