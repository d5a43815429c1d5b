// Rewrites Fourier transforms as ones that a back end's kernel takes, and maps between them. A back
// end calls this from a pass of its own, with its rules.
#pragma once

#include "expr/SizeEstimator.h"
#include "graph/Fourier.h"

namespace tencast::passes {

struct FourierRules {
  /// Of the vectors whose lanes each take a line. With 0, no lane can stay idle.
  int64_t vectorBytes;
  /// The longest complex line that one kernel should take. Only a prime may be longer.
  int64_t maxLength;
  /// The largest prime factor of such a length.
  int64_t maxPrime;
  bool takesReal;
};

/// The likely extent of an axis that is not the transform's.
int64_t estimateLines(const Expr &extent, const SizeEstimator &likely);

/// A real transform becomes a complex one, of half its length if that is even. A long one takes
/// steps, and one with a large prime factor becomes a convolution, by Bluestein's algorithm.
///
///     fourier(x[4096])   =>   fourier(transpose(fourier(x[64, 64], axis 0) * twiddles), axis 0)
void splitFourier(mlir::func::FuncOp function, const FourierRules &rules);

} // namespace tencast::passes
