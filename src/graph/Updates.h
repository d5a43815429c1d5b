// The ways to replace a box of a tensor.
#pragma once

#include "graph/Builder.h"

namespace tencast::graph {

/// `base`, with `patch` in the box at `origin`. Graph.td explains the operands.
Value update(Builder &builder, Value base, Value patch, ArrayRef<Expr> origin,
             ValueRange dynamic = {});

/// The same as a map over all of `base`, which can fuse with its neighbours.
Value updateByMap(Builder &builder, Value base, Value patch, ArrayRef<Expr> origin,
                  ValueRange dynamic);

} // namespace tencast::graph
