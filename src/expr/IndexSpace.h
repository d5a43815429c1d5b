// Changes of variables that turn reshaped and transposed accesses into plain strides.
#pragma once

#include "expr/Expr.h"

namespace tencast {

/// A box of indices, and expressions over them.
struct IndexSpace {
  Exprs extents;
  Exprs uses;
  /// For each axis, the axis of the first box that it is part of.
  llvm::SmallVector<int64_t> origins;

  IndexSpace(llvm::ArrayRef<Expr> extents, llvm::ArrayRef<Expr> uses);

  /// Splits an axis wherever a use divides it evenly: `mod(i0{12}, 4)` makes a 3 x 4 box.
  void split();
  /// Drops axes of extent 1, and joins neighbours that every use steps through as one axis, if
  /// `mayJoin` allows it for their origins.
  void merge(llvm::function_ref<bool(int64_t, int64_t)> mayJoin);
};

/// The offset of each element of a dense row-major tensor, over `getIndices(shape)`.
Expr getDenseOffset(llvm::ArrayRef<Expr> shape);

/// If `offset`, over the indices of `shape`, visits each element of a dense tensor of the shape
/// `target` exactly once, as reshapes and transposes do: the position in `shape` that visits each
/// element, over the indices of `target`.
std::optional<Exprs> invertOffset(const Expr &offset, llvm::ArrayRef<Expr> shape,
                                  llvm::ArrayRef<Expr> target);

} // namespace tencast
