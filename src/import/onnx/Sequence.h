// Sequences of tensors. The IR has none: they are lists while that is possible, and padded tensors
// where only a run can tell their length or an index.
#pragma once

#include "import/TensorBuilder.h"
#include "import/onnx/Importer.h"

namespace tencast::onnx {

/// Tensors of one rank, each in a corner of a box that holds any of them.
struct Padded {
  Tensor boxes;             ///< `[length, box...]`
  Tensor extents;           ///< `int64[length, rank]`; null if no axis is ragged.
  SmallVector<bool> ragged; ///< For each axis: whether a tensor may be shorter than the box.

  const Expr &getLength() const { return boxes.getExtent(0); }
  ArrayRef<Expr> getBox() const { return boxes.getShape().drop_front(); }
};

/// The tensors of `front`, and then those of `back`.
struct Sequence {
  ElementType type = ElementType::Float32;
  std::optional<Padded> front;
  Tensors back;

  Expr getLength() const { return (front ? front->getLength() : 0) + std::ssize(back); }
};

/// Narrows `shape`, which may be absent, to what also holds of `sequence`. Fails if ranks differ.
Error includeShape(std::optional<SequenceShape> &shape, const Sequence &sequence);

/// For a shape that leaves a branch or a loop: forgets the extents that mean nothing outside, which
/// are those of its own dimensions, and those that only its checks keep from being negative.
void forgetInnerExtents(SequenceShape &shape, const ComputedDims &computed, size_t outerDims);

/// `shape` must hold of the sequence.
Padded pad(TensorBuilder &e, const Sequence &sequence, const SequenceShape &shape);
/// The same, with the sequence's own shape. Fails if it is an empty list.
Expected<Padded> pad(TensorBuilder &e, const Sequence &sequence);

/// The tensor at a valid index, which is an int64 scalar.
Tensor getItem(TensorBuilder &e, const Padded &sequence, const Tensor &index);

/// The tensors that hold a padded sequence, and the other way, which consumes them.
Tensors getParts(const Padded &sequence);
Sequence takeParts(ArrayRef<Tensor> &parts, const SequenceShape &shape);

} // namespace tencast::onnx
