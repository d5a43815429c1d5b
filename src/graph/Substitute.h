// Changing the symbolic expressions throughout some IR.
#pragma once

#include "graph/Graph.h"

namespace tencast::graph {

/// Rewrites each extent of a tensor's type, and each expression of an attribute, in `op` and all
/// that it holds.
void substitute(Operation *op, llvm::function_ref<Expr(const Expr &)> inTypes,
                llvm::function_ref<Expr(const Expr &)> inAttributes);

/// Replaces the dimensions for which `replacement` gives a value.
void substituteDims(Operation *op,
                    llvm::function_ref<std::optional<Expr>(const Atom &)> replacement);

} // namespace tencast::graph
