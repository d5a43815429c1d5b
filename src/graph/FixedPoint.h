// Real factors as the operands of `graph.rescale`.
#pragma once

#include <cmath>
#include <cstdint>

namespace tencast::graph {

/// The number `multiplier * 2^(leftShift - rightShift - 31)`. At most one shift is positive. To
/// multiply by it, shift left, and then apply `graph.rescale` with the other two.
struct FixedPoint {
  int32_t multiplier = 0;
  int32_t leftShift = 0;
  int32_t rightShift = 0;
};

/// The nearest one to a finite factor that is not negative. It is 0 below 2^-32.
inline FixedPoint toFixedPoint(double factor) {
  int exponent = 0;
  int64_t multiplier = std::llround(std::ldexp(std::frexp(factor, &exponent), 31));
  if (multiplier > INT32_MAX) {
    multiplier /= 2;
    ++exponent;
  }
  if (exponent < -31)
    return {};
  return {int32_t(multiplier), exponent > 0 ? exponent : 0, exponent > 0 ? 0 : -exponent};
}

} // namespace tencast::graph
