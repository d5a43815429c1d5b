// The program dialect. Program.td documents its operations.
#pragma once

#include "graph/Graph.h"

#include "program/Program.dialect-decls.inc"
#define GET_TYPEDEF_CLASSES
#include "program/Program.typedef-decls.inc"
#define GET_OP_CLASSES
#include "program/Program.op-decls.inc"

namespace tencast::program {

inline BufferType getBufferType(Value buffer) { return cast<BufferType>(buffer.getType()); }

inline bool isDense(BufferType type) { return type == BufferType::get(type.getTensor()); }

/// The op that gives a buffer its memory: that of a view's base.
Operation *getRoot(Value buffer);
/// Where a buffer starts in its root, in bytes.
Expr getOffsetInRoot(Value buffer);
/// Whether an op does something where it stands. The others name buffers, or are checked on entry.
bool isStep(Operation *op);

/// The ops of an entry that have the type `Op`, those in its branches and loops included.
template <typename Op>
SmallVector<Op> getAll(EntryOp entry) {
  SmallVector<Op> ops;
  entry.walk<mlir::WalkOrder::PreOrder>([&](Op op) { ops.push_back(op); });
  return ops;
}

/// Whether the host reads data: for a size, a branch, a loop, a callback or a check's message.
bool readsScalars(EntryOp entry);

DimValues getLikelySizes(EntryOp entry);

/// The dimensions that the entry gives values to.
struct ComputedDims {
  explicit ComputedDims(EntryOp entry);

  /// The first `plannedCount` decide the size of an activation or an output.
  Exprs all;
  size_t plannedCount = 0;

  ArrayRef<Expr> getPlanned() const { return ArrayRef(all).take_front(plannedCount); }
};

/// Something that an entry verifies.
struct Check {
  Operation *op; ///< Null if it is that `dim` fits its memory.
  int32_t status;
  std::string message;
  std::optional<Expr> nonNegative; ///< If it is checked on entry.
  std::string dim;
};

/// In the order of the symbol table. Those of one op are adjacent, one for each condition or
/// message.
std::vector<Check> getChecks(EntryOp entry);

} // namespace tencast::program
