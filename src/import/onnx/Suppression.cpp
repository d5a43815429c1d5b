// The operands and the result of NonMaxSuppression, which takes each class of each image in turn.
#include "import/onnx/Suppression.h"

#include "import/Ordering.h"
#include "import/Suppressor.h"

namespace tencast::onnx {
namespace {

/// An optional input of one element, as a scalar. Null if it is absent.
Expected<Tensor> getParameter(Node &node, size_t i, StringRef name, ElementType type) {
  Tensor input = node.getInput(i);
  if (!input || input.getElementCount() == 0)
    return Tensor();
  TENCAST_CHECK(
      node.requireEqual(input.getElementCount(), 1, "'" + name + "' must have one element"));
  return node.map({}, [&](Point &point) { return point.readOnly(input).to(type); });
}

} // namespace

Expected<Tensor> lowerNonMaxSuppression(Node &node) {
  Tensor scores = node.widen(node.getInput(1));
  TENCAST_CHECK(checkRank(scores, 3, 3, "'scores'"));
  TENCAST_TRY(Tensor corners,
              node.conform(node.widen(node.getInput(0)),
                           {scores.getExtent(0), scores.getExtent(2), 4}, "'boxes'"));
  TENCAST_TRY(Tensor most, getParameter(node, 2, "max_output_boxes_per_class", ElementType::Int64));
  TENCAST_TRY(Tensor overlap, getParameter(node, 3, "iou_threshold", scores.type));
  TENCAST_TRY(Tensor least, getParameter(node, 4, "score_threshold", scores.type));
  bool isCentered = node.getFlag("center_point_box");
  if (!most || scores.getElementCount() == 0)
    return node.fill({0, 3}, ElementType::Int64, 0);

  Tensor clamped = node.map({}, [&](Point &point) {
    return clamp(point.read(most), 0, point.index(scores.getExtent(2)));
  });
  Expr limit = node.defineSize(clamped, "limit", scores.getExtent(2));
  if (!overlap)
    overlap = node.fill({}, scores.type, 0);
  Suppressor suppressor{node, corners, overlap, least, isCentered, limit};
  const Expr &classCount = scores.getExtent(1);
  auto suppressClass = [&](const Expr &line, ArrayRef<Tensor>) -> Expected<Iteration> {
    Expr image = floorDiv(line, maximum(classCount, 1));
    Tensor own = node.map(scores.getExtent(2), [&](Point &point) {
      return point.read(scores, {image, mod(line, maximum(classCount, 1)), point[0]});
    });
    TENCAST_TRY(Tensor chosen, suppressor.suppress(own, image));
    return Iteration{{}, {chosen}};
  };
  TENCAST_TRY(Tensors lines, node.loop(scores.getExtent(0) * classCount, {}, {}, suppressClass));

  Tensor chosen = flatten(node, lines[0]);
  Tensor isChosen =
      node.map(chosen.getShape(), [&](Point &point) { return point.read(chosen) >= 0; });
  TENCAST_TRY(Tensor offsets, findTrue(node, isChosen));
  return node.map({offsets.getExtent(0), 3}, [&](Point &point) {
    Scalar offset = point.read(offsets, point[0]);
    Scalar line = offset / point.index(limit);
    Scalar classes = point.index(classCount);
    Scalar column = point.index(point[1]);
    Scalar box = point.gather(chosen, Expr(0), 0, offset);
    return select(column == 0, line / classes, select(column == 1, line % classes, box));
  });
}

} // namespace tencast::onnx
