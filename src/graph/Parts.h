// Hints on maps that belong together, as the two parts of a complex value do. They change no
// result.
#pragma once

#include "graph/Graph.h"

namespace tencast::graph {

/// A unit attribute. The map's neighbours are likely to repeat some of its work, or to need each of
/// its elements twice, so it is worth a kernel with several results.
constexpr llvm::StringLiteral partAttribute = "graph.part";
/// A unit attribute. The last axis has two elements, which are best computed at once.
constexpr llvm::StringLiteral pairsAttribute = "graph.pairs";

/// `op` may be null in these.
inline bool isPart(Operation *op) { return op && op->hasAttr(partAttribute); }
inline bool givesPairs(Operation *op) {
  auto map = dyn_cast_or_null<MapOp>(op);
  return map && map->hasAttr(pairsAttribute) && !map.getShape().empty() &&
         map.getShape().back() == 2;
}

inline void mark(Value tensor, StringRef attribute) {
  tensor.getDefiningOp()->setAttr(attribute, mlir::UnitAttr::get(tensor.getContext()));
}

/// The shape over which a kernel of maps alone computes the tensor: a pair is one point.
inline ArrayRef<Expr> getPointShape(Value tensor) {
  return getShape(tensor).drop_back(givesPairs(tensor.getDefiningOp()));
}

} // namespace tencast::graph
