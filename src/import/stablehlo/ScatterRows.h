// Applies updates to the rows of matrices through a region, as `scatter` does in the end.
#pragma once

#include "import/stablehlo/Node.h"

namespace tencast::stablehlo {

/// Row `i` of the `updates` goes to row `rows[i]` of the `bases`, unless that is negative. The
/// region takes an old element of each base, and then an update of each.
Expected<Tensors> scatterRows(Node &node, mlir::Region &region, ArrayRef<Tensor> bases,
                              const Tensor &rows, ArrayRef<Tensor> updates);

} // namespace tencast::stablehlo
