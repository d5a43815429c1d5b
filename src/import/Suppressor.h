// Non-maximum suppression, which thins out a detector's overlapping boxes.
#pragma once

#include "import/TensorBuilder.h"

namespace tencast::importer {

/// Where boxes start and end along one axis of the image.
struct BoxSpan {
  Tensor low;
  Tensor high;
};

using Boxes = std::array<BoxSpan, 2>;

/// Some of `[images, boxes, 4]`: two opposite corners, or else the centre and the size.
Boxes gatherBoxes(TensorBuilder &node, const Tensor &boxes, const Expr &image,
                  const Tensor &indices, bool isCentered);

struct Overlap {
  Scalar meets;
  Scalar ratio; ///< The intersection over the union, if the boxes meet.
};

Overlap measureOverlap(Point &point, const Boxes &lhs, const Boxes &rhs);

/// What is the same for all classes.
struct Suppressor {
  TensorBuilder &node;
  Tensor corners; ///< As for `gatherBoxes`.
  Tensor overlap; ///< A box that overlaps a better one by more is struck out.
  Tensor least;   ///< A score must be above this. Null if every score passes.
  bool isCentered;
  Expr limit;
  bool strikesEqual = false; ///< Whether an overlap of exactly the threshold is too much.

  Scalar strikesOut(Point &point, const Overlap &found) const;
  /// The indices of the boxes that are chosen for a list of scores, padded to the limit with -1.
  Expected<Tensor> suppress(Tensor scores, const Expr &image) const;
};

} // namespace tencast::importer
