// Which inputs and outputs of a bundle's entry points are the same array.
#pragma once

#include "expr/Signature.h"

namespace tencast::bundle {

/// `--alias OUTPUT=INPUT`. Each `*` in `output` matches any text, which then stands for the
/// corresponding `*` in `input`.
struct Alias {
  std::string output;
  std::string input;
};

/// Gives every input and output its slot: equal names share one, and so do aliases. Gives a state
/// that grows its capacity. Returns the slots that are state.
Expected<std::vector<int64_t>> assignSlots(llvm::MutableArrayRef<Signature> signatures,
                                           llvm::ArrayRef<Alias> aliases);

} // namespace tencast::bundle
