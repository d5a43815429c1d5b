// Pads sequences, and reads from them.
#include "import/onnx/Sequence.h"

namespace tencast::onnx {
namespace {

SmallVector<bool> getRagged(const SequenceShape &shape) {
  return llvm::map_to_vector(shape, [](const std::optional<Expr> &extent) { return !extent; });
}

/// `[length, box...]`, with zeros beyond the tensor's own box.
Tensor enlarge(TensorBuilder &e, const Tensor &boxes, ArrayRef<Expr> box) {
  if (boxes.getShape().drop_front() == box)
    return boxes;
  return e.map(join({boxes.getExtent(0), box}), [&](Point &at) {
    return at.read(boxes, at.getPosition(),
                   graph::getBoundsGuards(at.getPosition(), boxes.getShape()));
  });
}

Tensor listExtents(TensorBuilder &e, const Expr &length, ArrayRef<Expr> shape) {
  Expr rank = std::ssize(shape);
  return e.broadcast(
      e.getKnownValues().materialize(e.getBuilder(), ElementType::Int64, rank, shape),
      {length, rank});
}

} // namespace

Error includeShape(std::optional<SequenceShape> &shape, const Sequence &sequence) {
  auto include = [&](ArrayRef<Expr> extents, ArrayRef<bool> ragged) -> Error {
    if (!shape)
      shape.emplace(extents.begin(), extents.end());
    if (shape->size() != extents.size())
      return makeError("a sequence of tensors of the ranks {0} and {1} is supported only while its "
                       "length and its indices are known",
                       shape->size(), extents.size());
    for (auto [axis, common, extent] : llvm::enumerate(*shape, extents))
      if (common != extent || (!ragged.empty() && ragged[axis]))
        common.reset();
    return Error::success();
  };
  if (sequence.front)
    TENCAST_CHECK(include(sequence.front->getBox(), sequence.front->ragged));
  for (const Tensor &tensor : sequence.back)
    TENCAST_CHECK(include(tensor.getShape(), {}));
  return Error::success();
}

void forgetInnerExtents(SequenceShape &shape, const ComputedDims &computed, size_t outerDims) {
  for (std::optional<Expr> &extent : shape)
    if (extent && (computed.areUsedBy(*extent, outerDims) || !extent->isNonNegative()))
      extent.reset();
}

Padded pad(TensorBuilder &e, const Sequence &sequence, const SequenceShape &shape) {
  SmallVector<Padded> parts;
  if (sequence.front)
    parts.push_back(*sequence.front);
  for (const Tensor &tensor : sequence.back)
    parts.push_back({e.reshape(tensor, join({Expr(1), tensor.getShape()}))});

  Exprs box;
  for (auto [axis, common] : llvm::enumerate(shape)) {
    box.push_back(common.value_or(0));
    for (const Padded &part : common ? ArrayRef<Padded>() : parts)
      box.back() = maximum(box.back(), part.getBox()[axis]);
  }
  if (parts.empty())
    parts.push_back({e.fill(join({Expr(0), box}), sequence.type, 0)});

  Padded result{.ragged = getRagged(shape)};
  Tensors boxes;
  Tensors extents;
  for (const Padded &part : parts) {
    boxes.push_back(enlarge(e, part.boxes, box));
    if (llvm::is_contained(result.ragged, true))
      extents.push_back(part.extents ? part.extents
                                     : listExtents(e, part.getLength(), part.getBox()));
  }
  result.boxes = llvm::cantFail(e.concat(boxes, 0));
  if (!extents.empty())
    result.extents = llvm::cantFail(e.concat(extents, 0));
  return result;
}

Expected<Padded> pad(TensorBuilder &e, const Sequence &sequence) {
  std::optional<SequenceShape> shape;
  TENCAST_CHECK(includeShape(shape, sequence));
  if (!shape)
    return llvm::make_error<ShapeMismatch>("the sequence is empty");
  return pad(e, sequence, *shape);
}

Tensor getItem(TensorBuilder &e, const Padded &sequence, const Tensor &index) {
  Exprs shape(sequence.getBox());
  for (int64_t axis : getAxisRange(0, std::ssize(shape)))
    if (sequence.ragged[axis])
      shape[axis] =
          e.defineSize(e.map({},
                             [&](Point &at) {
                               return at.gather(sequence.extents, {0, axis}, 0, at.read(index));
                             }),
                       "extent", shape[axis]);
  return e.map(shape, [&](Point &at) {
    return at.gather(sequence.boxes, join({Expr(0), at.getPosition()}), 0, at.readOnly(index));
  });
}

Tensors getParts(const Padded &sequence) {
  return sequence.extents ? Tensors{sequence.boxes, sequence.extents} : Tensors{sequence.boxes};
}

Sequence takeParts(ArrayRef<Tensor> &parts, const SequenceShape &shape) {
  Padded padded{.boxes = parts.consume_front(), .ragged = getRagged(shape)};
  if (llvm::is_contained(padded.ragged, true))
    padded.extents = parts.consume_front();
  return {padded.boxes.type, padded};
}

} // namespace tencast::onnx
