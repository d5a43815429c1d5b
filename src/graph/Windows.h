// The marks by which passes tell a back end of sliding windows.
//
// A window is an input that a call returns shifted along one axis, with a block of new elements in
// the gap. Two kinds of pinned map touch it: reads, which copy runs of it, and its update. Their
// bodies have their plain meaning, so whoever ignores the marks is right for a window in order.
#pragma once

#include "graph/Graph.h"

namespace tencast::graph {

/// `count` runs along an axis, each `step` after the one before. They do not overlap.
struct Runs {
  Expr first;
  Expr length;
  int64_t count = 1;
  int64_t step = 0;

  Expr getSize() const { return length * count; }
  Expr getEnd() const { return first + (count - 1) * step + length; }
  /// Where the `index`th of all their elements lies.
  Expr locate(const Expr &index) const {
    return first + (count == 1 ? index : floorDiv(index, length) * step + mod(index, length));
  }
};

/// A view that lists `runs` of the window's axis `windowAxis` along its own `axis`.
struct WindowRead {
  int64_t windowAxis = 0;
  int64_t axis = 0;
  Runs runs;
};

/// A window moves along `axis`, and takes `count` new elements. That is at most its length.
struct WindowShift {
  int64_t axis = 0;
  Expr count;
  bool isInFront = false; ///< Whether the new elements come first.

  /// Element `i` of the new window is element `i + getDistance()` of the old one.
  Expr getDistance() const { return isInFront ? -count : count; }
  Expr getFirstNew(const Expr &length) const { return isInFront ? 0 : length - count; }
};

class Builder;

/// `position` says where the elements lie along the window's other axes.
MapOp makeWindowRead(Builder &builder, Value window, ArrayRef<Expr> shape, Exprs position,
                     const WindowRead &read);
MapOp makeWindowUpdate(Builder &builder, Value window, Value block, const WindowShift &shift);

/// Whether the op has either mark. No pass should look through such a map, or fuse it.
bool isWindowMap(Operation *op);

/// The only op of a kernel's body, if it is a map that still does what its mark says.
MapOp findWindowMap(mlir::Block &body);
std::optional<WindowRead> getWindowRead(MapOp map);
std::optional<WindowShift> getWindowShift(MapOp map);
/// Where a map that `findWindowMap` gave reads the window.
ReadOp getReadOfWindow(MapOp map);

/// On a read or an update: the index in `tencast_call::window_starts` of its window.
constexpr llvm::StringLiteral ringAttribute = "graph.ring";
/// On an update: it stands after all other uses of its window, and writes over it.
constexpr llvm::StringLiteral inPlaceAttribute = "graph.in_place";

/// State that a caller may keep as a ring. All of a bundle's entry points list the same ones.
struct Ring {
  int64_t slot = 0;
  int64_t axis = 0;
  int64_t length = 0;
  /// How far a call moves the start, from 0 to `length`.
  Expr advance;
  /// Whether a call writes all of the state, in plain order.
  bool isOverwritten = false;
};

/// An attribute of the function, and later of its program's entry.
constexpr llvm::StringLiteral ringsAttribute = "graph.rings";
SmallVector<Ring> getRings(Operation *op);
void setRings(Operation *op, ArrayRef<Ring> rings);

} // namespace tencast::graph
