// Views of buffers, and the kernels that only move elements, and so may need no call.
#pragma once

#include "program/Program.h"

namespace tencast::program {

/// A unit attribute of a view. It shares no element with the other views of its base that have it.
constexpr llvm::StringLiteral partAttribute = "part";

inline Expr getBytes(Value buffer) { return getBufferType(buffer).getTensor().getByteSize(); }

/// Whether the buffer is all of its root's memory, in order.
bool isWhole(Value buffer);

/// Whether the op is an output that can hold activations until it is written.
bool canLend(Operation *op);

/// Erases the views and the activations that nothing uses, and the kernels that nothing calls.
void eraseUnused(mlir::ModuleOp module);

/// Whether a kernel's body copies its only argument, and keeps the order of the elements.
bool isReshape(mlir::Block &body);

struct Window {
  BufferType type;
  Expr offset; ///< In elements.
};

/// Where the result of a kernel's body already lies in its only argument, whose buffer is `base`.
/// Absent if strides cannot say so, or if a reader's vectors would no longer be contiguous.
std::optional<Window> findWindow(mlir::Block &body, BufferType base);

} // namespace tencast::program
