// What the passes and the emitters know of `graph.fourier`.
#pragma once

#include "graph/Graph.h"

#include <complex>

namespace tencast::graph {

/// A *line* is the elements along the op's axis, at one position on the others.
struct FourierShape {
  enum Kind : uint8_t { Complex, FromReal, ToReal };

  explicit FourierShape(FourierOp op);

  /// Of the complex transform that does the work: a real one of even length needs only half.
  int64_t getComplexLength() const {
    return kind != Complex && length % 2 == 0 ? length / 2 : length;
  }

  Kind kind;
  int64_t axis;
  int64_t length;
  Exprs lines; ///< The operands' shape, with 1 on `axis`.
  Type element;
};

/// `parts` are the operands. Their number and `results` say which kind it is.
FourierOp createFourier(mlir::ImplicitLocOpBuilder &builder, ValueRange parts, int64_t axis,
                        int64_t length, size_t results);

/// `exp(-2 pi i * turns / period)`. The roots on the axes are exact, and the others symmetric.
std::complex<double> getUnitRoot(int64_t turns, int64_t period);

/// In rising order, each as often as it divides.
SmallVector<int64_t> getPrimeFactors(int64_t number);

} // namespace tencast::graph
