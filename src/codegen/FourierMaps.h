// The maps before and after a kernel's Fourier transform, as formulas.
#pragma once

#include "codegen/Formula.h"
#include "graph/Fourier.h"

namespace tencast::codegen {

struct FourierMaps {
  FourierMaps(const Kernel &kernel, graph::FourierOp op);

  /// One of the kernel's results.
  struct Output {
    Value tensor;
    Formula::Id element;
    Formula::Id place;
    /// Whether it has two neighbouring elements for each of the transform's.
    bool isPaired;
  };

  /// Over the position in the operands.
  Formula before;
  SmallVector<Formula::Id, 2> operands;

  /// Over the position in the transform's results, and then which of a pair.
  Formula after;
  SmallVector<Formula::Id, 2> results; ///< The emitter supplies these.
  SmallVector<Output, 2> outputs;
};

} // namespace tencast::codegen
