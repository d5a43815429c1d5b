// The ways to replace a box of a tensor.
#pragma once

#include "graph/Builder.h"

namespace tencast::graph {

/// A small loop keeps a tensor of up to this size in registers, where a map serves it best.
constexpr int64_t maxRegisterBytes = 256;

inline bool fitsInRegisters(TensorType type) {
  return type.getByteSize().getRange().max <= maxRegisterBytes;
}

/// `base`, with `patch` in the box at `origin`. Graph.td explains the operands.
Value update(Builder &builder, Value base, Value patch, ArrayRef<Expr> origin,
             ValueRange dynamic = {});

/// The element of `tensor`, which has the base's shape, that lies under the patch's element at the
/// body's position.
Value readUnderPatch(Body &body, Value tensor, UpdateOp op);

/// Whether the box is fixed, and leaves only a thin frame of the base.
bool coversMost(UpdateOp op);

// These give the op's result in other ways.

/// A map over all of the base, which can fuse with its neighbours.
Value updateByMap(Builder &builder, UpdateOp op);
/// A scatter of the box's rows.
Value updateByScatter(Builder &builder, UpdateOp op);
/// Concatenations of the patch and the frame around it. The origin must not be data. `takePart` is
/// given each new view of the base, and returns what to use for it.
Value updateByConcat(Builder &builder, UpdateOp op, llvm::function_ref<Value(Value)> takePart);

} // namespace tencast::graph
