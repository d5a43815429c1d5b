// Which inputs and outputs of a bundle's entry points are the same array.
#pragma once

#include "expr/Signature.h"
#include "options/Options.h"

namespace tencast::bundle {

/// Gives every input and output its slot: equal names share one, and so do aliases. Gives a state
/// that grows its capacity. Returns the slots that are state.
Expected<std::vector<int64_t>> assignSlots(llvm::MutableArrayRef<Signature> signatures,
                                           llvm::ArrayRef<Alias> aliases);

} // namespace tencast::bundle
