// Gives each lane of a vector a matrix of its own, in an algorithm that was written for one layout.
#pragma once

#include "import/TensorBuilder.h"

namespace tencast::linalg {

/// Calls `emit`, and then moves the first axis of each tensor of rank 3 that it made, the batch, to
/// the end. The results are the same, since the rest of the graph sees those through views.
Expected<importer::Tensors> emitInItemLanes(importer::TensorBuilder &e,
                                            llvm::function_ref<Expected<importer::Tensors>()> emit);

} // namespace tencast::linalg
