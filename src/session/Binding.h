// Matching a caller's inputs with a model's signature.
#pragma once

#include "options/ImportOptions.h"
#include "session/Feed.h"

namespace tencast::session {

/// A value for each of a signature's dimensions, in its order.
using Dims = llvm::SmallVector<int64_t, 6>;

struct Binding {
  llvm::SmallVector<const Feed *, 8> inputs; ///< In the signature's order.
  Dims dims;
};

/// Checks names, types and shapes, but not the ranges of dimensions.
Expected<Binding> bindInputs(const Signature &signature, llvm::ArrayRef<Feed> feeds);

/// The axes whose size is not that of the first axis of their dimension, unless `shapes` names that
/// dimension: for each, the index of the input and then the axis.
Dims findDivergentAxes(const Signature &signature, llvm::ArrayRef<Feed> feeds,
                       const ImportOptions &shapes);
/// `shapes`, with a dimension of its own for each of those axes.
ImportOptions separateAxes(ImportOptions shapes, const Signature &signature, const Dims &axes);

/// A feed that has been bound, without a copy.
HostTensor borrow(const Feed &feed);

/// As in `batch=1, seq=7`.
std::string formatDims(const Signature &signature, const Dims &dims);

} // namespace tencast::session
