// Works on one class of one image at a time. The best boxes are sorted by score. Then each round
// takes the first box left, and strikes out those that overlap it, so no box is ever compared with
// all the others. If the boxes run out too soon, all that is done again with more.
#include "import/Suppressor.h"

#include "import/Ordering.h"

namespace tencast::importer {
namespace {

/// The first attempt looks at this many boxes for each one wanted, and every later attempt at this
/// many times more. The attempts that fail then cost a fraction of the last.
constexpr int64_t growth = 4;
/// Enough to reach 2^31 boxes.
constexpr int64_t maxAttempts = 16;

/// Up to `limit` of the boxes, which come best first. Gives their places in that order.
Expected<Tensor> chooseBoxes(const Suppressor &suppressor, const Boxes &boxes) {
  TensorBuilder &node = suppressor.node;
  const Expr &count = boxes[0].low.getExtent(0);
  auto getPlace = [](Point &point, const Expr &place) {
    return point.index(place, ElementType::Int32);
  };
  auto isBox = [&](const Tensor &place) {
    return node.map({},
                    [&](Point &point) { return point.readOnly(place) < getPlace(point, count); });
  };
  // Each box that is left holds its own place, and the others hold the count.
  auto chooseOne = [&](const Expr &, ArrayRef<Tensor> carried) -> Expected<Iteration> {
    Tensor first = carried[1];
    auto getFirst = [&](const Tensor &list) { return take(node, list, 0, first); };
    Boxes best;
    for (auto [span, all] : llvm::zip_equal(best, boxes))
      span = {getFirst(all.low), getFirst(all.high)};
    Tensor left = node.map(count, [&](Point &point) {
      Scalar place = point.read(carried[0]);
      Scalar isChosen = place == point.read(first);
      Scalar isOut = isChosen | suppressor.strikesOut(point, measureOverlap(point, best, boxes));
      return select(isOut, getPlace(point, count), place);
    });
    Tensor next = node.reduce(left, 0, Reduction::Min);
    return Iteration{{left, next}, {node.squeeze(first, 0)}, isBox(next)};
  };
  Tensors initial{node.map(count, [&](Point &point) { return getPlace(point, point[0]); }),
                  node.fill(Expr(1), ElementType::Int32, 0)};
  TENCAST_TRY(Tensors results, node.loop(suppressor.limit, isBox(initial[1]), initial, chooseOne));
  return results.back();
}

} // namespace

Boxes gatherBoxes(TensorBuilder &node, const Tensor &boxes, const Expr &image,
                  const Tensor &indices, bool isCentered) {
  auto getEdge = [&](int64_t axis, bool isHigh) {
    return node.map(indices.getShape(), [&](Point &point) {
      Scalar index = point.read(indices);
      Scalar first = point.gather(boxes, {image, 0, axis}, 1, index);
      Scalar second = point.gather(boxes, {image, 0, axis + 2}, 1, index);
      if (isCentered)
        return first + second * (isHigh ? 0.5 : -0.5);
      return isHigh ? max(first, second) : min(first, second);
    });
  };
  return {{{getEdge(0, false), getEdge(0, true)}, {getEdge(1, false), getEdge(1, true)}}};
}

Overlap measureOverlap(Point &point, const Boxes &lhs, const Boxes &rhs) {
  ElementType type = lhs[0].low.type;
  auto getArea = [&](const Boxes &boxes) {
    Scalar area = point.constant(type, 1);
    for (const BoxSpan &span : boxes) {
      Scalar high = point.read(span.high);
      area = area * (high - point.read(span.low));
    }
    return area;
  };
  // Unlike `min` and `max`, these are one instruction. A NaN still reaches the result, by an area.
  auto lesser = [](Scalar a, Scalar b) { return select(a < b, a, b); };
  auto greater = [](Scalar a, Scalar b) { return select(a > b, a, b); };
  Scalar shared = point.constant(type, 1);
  for (auto [first, second] : llvm::zip_equal(lhs, rhs)) {
    Scalar high = lesser(point.read(first.high), point.read(second.high));
    Scalar low = greater(point.read(first.low), point.read(second.low));
    shared = shared * greater(high - low, 0);
  }
  Scalar both = getArea(lhs);
  both = both + getArea(rhs);
  Scalar meets = shared > 0;
  return {meets, shared / (both - shared)};
}

Scalar Suppressor::strikesOut(Point &point, const Overlap &found) const {
  if (strikesEqual)
    return select(found.meets, found.ratio, 0) >= point.read(overlap);
  return found.meets & (found.ratio > point.read(overlap));
}

Expected<Tensor> Suppressor::suppress(Tensor scores, const Expr &image) const {
  const Expr &boxCount = scores.getExtent(0);
  Tensor passes = node.map(boxCount, [&](Point &point) {
    return least ? point.read(scores) > point.read(least) : point.within({});
  });
  Tensor passing = node.reduce(passes, 0, Reduction::Sum);
  // With one score, the boxes that fail never displace each other in the sort.
  if (least)
    scores = node.binary(scores, least, [](Scalar score, Scalar threshold) {
      return select(score > threshold, score, -infinity);
    });

  auto attempt = [&](const Expr &, ArrayRef<Tensor> carried) -> Expected<Iteration> {
    Tensor size = node.map({}, [&](Point &point) {
      Scalar available = point.readOnly(passing).to(ElementType::Int64);
      return min(available, point.read(carried[0]) * growth);
    });
    Expr count = node.defineSize(size, "candidates", boxCount);
    Tensor best = sort(node, scores, count, /*descending=*/true).indices;
    Boxes boxes = gatherBoxes(node, corners, image, best, isCentered);
    TENCAST_TRY(Tensor places, chooseBoxes(*this, boxes));
    Expr found = places.getExtent(0);
    Tensor chosen = node.map(limit, [&](Point &point) {
      Expr isFound = found - 1 - point[0];
      Scalar index = point.gather(best, Expr(0), 0, point.read(places, point[0], isFound));
      return select(point.within(isFound), index, -1);
    });
    Tensor needsMore = node.map({}, [&](Point &point) {
      Scalar hasMore = point.readOnly(passing).to(ElementType::Int64) > point.index(count);
      return hasMore & point.within(limit - 1 - found);
    });
    return Iteration{{size, chosen}, {}, needsMore};
  };
  Tensors initial{node.map({}, [&](Point &point) { return point.index(limit); }),
                  node.fill(limit, ElementType::Int64, -1)};
  Tensor hasAny = node.map({}, [&](Point &point) { return point.readOnly(passing) > 0; });
  TENCAST_TRY(Tensors last, node.loop(maxAttempts, hasAny, initial, attempt));
  return last[1];
}

} // namespace tencast::importer
