// Makes a `graph.if`.
#pragma once

#include "import/TensorBuilder.h"

namespace tencast::importer {

/// One block with no terminator yet, and what it is to yield.
struct BranchBody {
  mlir::Region region;
  Tensors yielded;
};

/// The results of `first` if `condition`, a scalar, holds, and else those of `second`. They agree
/// in type and rank. An extent in which they differ becomes a dimension. `outerDims` is how many
/// dimensions had been computed before the branches.
Tensors joinBranches(TensorBuilder &node, const Tensor &condition, size_t outerDims,
                     BranchBody &first, BranchBody &second);

using Branch = llvm::function_ref<Expected<Tensors>()>;

/// The same from functions that emit the branches. A condition that is known leaves only one.
Expected<Tensors> branch(TensorBuilder &node, const Tensor &condition, Branch first, Branch second);

} // namespace tencast::importer
