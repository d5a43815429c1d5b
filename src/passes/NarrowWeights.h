// Finds the narrow numbers behind a contraction's weights, so that a back end can store those.
#pragma once

#include "graph/Builder.h"
#include "graph/Constants.h"

namespace tencast::passes {

constexpr int64_t codeWordBits = 32;

/// Shaped like the right operand, but that each element serves `span` neighbours along the depth.
struct WeightPart {
  Value tensor;
  int64_t span = 1;
};

/// A codebook has an entry for each code of 4 bits.
constexpr int64_t codebookSize = 16;

/// A weight is `(code - zero point) * scale`, or `codebook[code] * scale`.
struct QuantizedParts {
  /// Codes are not negative. They lie in words along the depth, the first in the lowest bits.
  WeightPart codes;
  int64_t bits; ///< 4 or 8.
  WeightPart scales;
  /// Unsigned bytes, other integers, or floats. Absent if all are `commonZero`.
  std::optional<WeightPart> zeros;
  int64_t commonZero = 0;
  bool hasWholeZeros;
  bool hasByteZeros;
  Value codebook; ///< A constant list of float32, or null. With one, there are no zero points.

  SmallVector<WeightPart, 3> getAll() const;
  /// In a map that is shaped like the operand: how far up its word an element's code lies, an i32.
  Value getShift(graph::Body &body) const;
  /// The codebook's entry for an i32.
  Value lookUp(graph::Body &body, Value code) const;
};

/// Takes dequantised weights apart, however a model spells them. They must have a scale, and any
/// zero point, for each block along the depth.
std::optional<QuantizedParts> splitQuantized(Operation *contraction,
                                             const graph::Constants &constants);

/// An element of such a part as float32. A byte counts as unsigned.
Value partToFloat(graph::Body &body, Value number);

/// The cast that gives the tensor's elements, behind any view, if it widens them.
Operation *findWidening(Value tensor);

/// If the right operand only widens a constant: that, in the operand's shape. Otherwise null.
Value getUnwidenedWeights(Operation *contraction, graph::Constants &constants);

} // namespace tencast::passes
