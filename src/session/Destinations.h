// Outputs that a call writes straight into arrays of the caller's.
#pragma once

#include "expr/Signature.h"
#include "session/Feed.h"
#include "support/HostTensor.h"

namespace tencast::session {

/// For each output, the array that kernels may write it to, or null.
using Destinations = llvm::SmallVector<const Feed *, 0>;

/// `offered` are dense, and in the order of `outputs`. It leaves out those that are misaligned,
/// that are not where the call leaves its outputs, or that overlap a feed or each other.
Destinations chooseDestinations(llvm::ArrayRef<Placeholder> outputs, llvm::ArrayRef<Feed> offered,
                                llvm::ArrayRef<Feed> feeds, bool onDevice);

/// The destination of an output, as a tensor that does not own its data. Absent if it has none of
/// this type and shape.
std::optional<HostTensor> findDestination(llvm::ArrayRef<const Feed *> destinations, size_t output,
                                          ElementType type, llvm::ArrayRef<int64_t> shape);

} // namespace tencast::session
