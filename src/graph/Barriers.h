// Keeps work that a model repeats on purpose, to save memory, from being shared.
#pragma once

#include "llvm/ADT/StringRef.h"

namespace tencast::graph {

/// A unit attribute of a pinned map that copies a tensor. No pass sees that the two are equal,
/// until `fuse` drops the copy.
constexpr llvm::StringLiteral barrierAttribute = "graph.barrier";

} // namespace tencast::graph
