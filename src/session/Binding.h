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

/// Finds axes that share a dimension's name but not its size: with inputs `[n]` and `[n]` fed 3 and
/// 5 elements, the second input's axis. Dimensions that `importOptions` gives a range are left out.
/// Returns the index of the input and then the axis, for each.
Dims findDivergentAxes(const Signature &signature, llvm::ArrayRef<Feed> feeds,
                       const ImportOptions &importOptions);
/// Returns `importOptions` with a dimension of its own for each axis that `findDivergentAxes`
/// found.
ImportOptions separateAxes(ImportOptions importOptions, const Signature &signature,
                           const Dims &axes);
/// Returns `importOptions` with a dimension of its own, which may be 0, for each free axis of the
/// inputs with these indices. Dimensions that `importOptions` gives a range are left out.
ImportOptions freeAxes(ImportOptions importOptions, const Signature &signature,
                       llvm::ArrayRef<size_t> inputs);

/// A tensor that points at the data of a dense feed, which `bindInputs` must have accepted.
HostTensor borrow(const Feed &feed);
/// A dense copy of any feed that `bindInputs` has accepted.
Expected<HostTensor> copyFeed(const Feed &feed);

/// As in `batch=1, seq=7`.
std::string formatDims(const Signature &signature, const Dims &dims);

} // namespace tencast::session
