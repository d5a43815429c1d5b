// Operators that report a shape, fill one, or arrange all of a tensor's elements in another.
#include "import/Indexing.h"
#include "import/Slicing.h"
#include "import/tflite/Quantized.h"

namespace tencast::tflite {
namespace {

Expected<Tensor> listExtents(Node &node, ArrayRef<Expr> shape, ArrayRef<Expr> extents) {
  TENCAST_TRY(ElementType type, node.getIndexType());
  return node.getKnownValues().materialize(node.getBuilder(), type, shape, extents);
}

Expected<Tensor> lowerShape(Node &node) {
  return listExtents(node, Expr(node.getInput(0).getRank()), node.getInput(0).getShape());
}

Expected<Tensor> lowerFill(Node &node) {
  TENCAST_TRY(Exprs shape, node.getShape(node.getInput(0), "dims"));
  TENCAST_TRY(Tensor value, node.getScalar(1, "the value"));
  return node.broadcast(value, shape);
}

Expected<Tensor> lowerBroadcastArgs(Node &node) {
  TENCAST_TRY(Exprs lhs, node.getShape(node.getInput(0), "first"));
  TENCAST_TRY(Exprs rhs, node.getShape(node.getInput(1), "second"));
  TENCAST_TRY(Exprs shape, node.broadcastSizes(lhs, rhs));
  return listExtents(node, Expr(std::ssize(shape)), shape);
}

Expected<Tensor> lowerBroadcastTo(Node &node) {
  TENCAST_TRY(Exprs shape, node.getShape(node.getInput(1), "shape"));
  TENCAST_CHECK(checkRank(node.getInput(0), 0, std::ssize(shape), "the input"));
  TENCAST_CHECK(node.broadcastSizes(node.getInput(0).getShape(), shape).takeError());
  Tensor x = node.stretch(node.getInput(0), shape);
  TENCAST_CHECK(node.requireBroadcastable(x, shape, "the input"));
  return node.broadcast(x, shape);
}

Expected<Tensor> lowerSqueeze(Node &node) {
  Tensor x = node.getInput(0);
  Ints given = toList(node.getOptions<schema::SqueezeOptions>().squeeze_dims());
  TENCAST_TRY(Ints axes, normalizeAxes(given, x.getRank()));
  return squeezeAsAsked(node, x, axes);
}

Tensor insertAxis(Node &node, const Tensor &x, int64_t axis) {
  return node.reshape(
      x, join({x.getShape().take_front(axis), Expr(1), x.getShape().drop_front(axis)}));
}

Expected<Tensor> lowerExpandDims(Node &node) {
  TENCAST_TRY(int64_t axis, node.getAxis(1, node.getInput(0).getRank() + 1));
  return insertAxis(node, node.getInput(0), axis);
}

Expected<Ints> readAxisList(Node &node, StringRef what) {
  TENCAST_TRY(Ints given, node.getInts(node.getInput(1), what));
  return normalizeAxes(given, node.getInput(0).getRank());
}

Expected<Tensor> lowerTranspose(Node &node) {
  Tensor x = node.getInput(0);
  TENCAST_TRY(Ints order, readAxisList(node, "perm"));
  if (std::ssize(order) != x.getRank())
    return makeError("'perm' has {0} axes, but the input has {1}", order.size(), x.getRank());
  return node.transpose(x, order);
}

Expected<Tensor> lowerReverse(Node &node) {
  TENCAST_TRY(Ints axes, readAxisList(node, "axis"));
  Tensor x = node.getInput(0);
  for (int64_t axis : axes)
    x = node.reverse(x, axis);
  return x;
}

/// An input of bytes on the output's scale. LiteRT copies wider ones as they are.
Expected<Tensor> rescalePart(Node &node, size_t i) {
  Tensor x = node.getInput(i);
  const Quantization &wanted = node.getOutputInfo().quantization;
  if (getInfo(x.type).bytes != 1 || !node.isQuantized(i) || !wanted ||
      node.getInputInfo(i).quantization == wanted)
    return x;
  TENCAST_TRY(QuantizedType input, node.getInputType(i));
  TENCAST_TRY(QuantizedType output, node.getOutputType());
  if (input.storage != output.storage)
    return x;
  float factor = input.scale * (1 / output.scale);
  return lookUp(node, x, [&](Scalar code) {
    Scalar real = code.to(ElementType::Float32) * factor + float(-input.zeroPoint) * factor;
    return toStorage(roundToInt(clamp(real, INT16_MIN, INT16_MAX)), output);
  });
}

Expected<Tensor> lowerConcatenation(Node &node) {
  const auto &options = node.getOptions<schema::ConcatenationOptions>();
  if (options.fused_activation_function() != Activation::NONE)
    return makeError("it cannot have a fused activation");
  Tensors parts;
  for (size_t i = 0; i < node.getInputs().size(); ++i) {
    TENCAST_TRY(Tensor part, rescalePart(node, i));
    // LiteRT joins scalars into a list.
    parts.push_back(part.getRank() == 0 ? insertAxis(node, part, 0) : part);
  }
  TENCAST_TRY(int64_t axis, normalizeAxis(options.axis(), parts.front().getRank()));
  return node.concat(parts, axis);
}

Expected<Tensor> lowerPack(Node &node) {
  Tensor first = node.getInput(0);
  TENCAST_TRY(int64_t axis,
              normalizeAxis(node.getOptions<schema::PackOptions>().axis(), first.getRank() + 1));
  Tensors parts;
  for (const Tensor &input : node.getInputs()) {
    TENCAST_TRY(Tensor part, node.conform(input, first.getShape(), "an input"));
    parts.push_back(insertAxis(node, part, axis));
  }
  return node.concat(parts, axis);
}

Expected<Tensor> lowerUnpack(Node &node) {
  Tensor x = node.getInput(0);
  TENCAST_TRY(int64_t axis,
              normalizeAxis(node.getOptions<schema::UnpackOptions>().axis(), x.getRank()));
  int64_t count = std::ssize(node.getOutputs());
  TENCAST_TRY(x, node.conform(x, replace(x.getShape(), axis, Expr(count)), "the input"));
  for (int64_t i = 0; i < count; ++i)
    node.setOutput(i, node.squeeze(node.sliceAxis(x, axis, i, 1), axis));
  return Tensor();
}

/// Keeps the products of a few block sizes and extents far from overflow.
Error checkBlockSize(int64_t size) {
  constexpr int64_t maxBlockSize = 1 << 15;
  if (size < 1 || size > maxBlockSize)
    return makeError("a block's size must be between 1 and {0}, but is {1}", maxBlockSize, size);
  return Error::success();
}

/// Splits the axes, puts the parts in another order, and joins them.
Expected<Tensor> regroup(Node &node, const Tensor &x, ArrayRef<Expr> parts, ArrayRef<int64_t> order,
                         ArrayRef<Expr> shape) {
  TENCAST_CHECK(checkShape(parts));
  return node.reshape(node.transpose(node.reshape(x, parts), order), shape);
}

constexpr StringRef notInBlocks = "an extent is not a whole number of blocks";

Expected<Tensor> lowerSpaceToDepth(Node &node) {
  Tensor x = node.getInput(0);
  int64_t size = node.getOptions<schema::SpaceToDepthOptions>().block_size();
  TENCAST_CHECK(checkRank(x, 4, 4, "the input"));
  TENCAST_CHECK(checkBlockSize(size));
  TENCAST_CHECK(checkShape({size, size, x.getExtent(3)}));
  TENCAST_TRY(Expr height, node.divide(x.getExtent(1), size, notInBlocks));
  TENCAST_TRY(Expr width, node.divide(x.getExtent(2), size, notInBlocks));
  return regroup(node, x, {x.getExtent(0), height, size, width, size, x.getExtent(3)},
                 {0, 1, 3, 2, 4, 5}, {x.getExtent(0), height, width, x.getExtent(3) * size * size});
}

Expected<Tensor> lowerDepthToSpace(Node &node) {
  Tensor x = node.getInput(0);
  int64_t size = node.getOptions<schema::DepthToSpaceOptions>().block_size();
  TENCAST_CHECK(checkRank(x, 4, 4, "the input"));
  TENCAST_CHECK(checkBlockSize(size));
  TENCAST_TRY(Expr channels, node.divide(x.getExtent(3), size * size, notInBlocks));
  return regroup(node, x, join({x.getShape().drop_back(), {size, size, channels}}),
                 {0, 1, 3, 2, 4, 5},
                 {x.getExtent(0), x.getExtent(1) * size, x.getExtent(2) * size, channels});
}

/// The operands of SPACE_TO_BATCH_ND and its inverse. The spatial axes follow the batch.
struct SpatialBlocks {
  static Expected<SpatialBlocks> read(Node &node) {
    SpatialBlocks blocks;
    TENCAST_TRY(Ints sizes, node.getInts(node.getInput(1), "block_shape"));
    for (int64_t size : sizes)
      TENCAST_CHECK(checkBlockSize(size));
    blocks.sizes.assign(sizes.begin(), sizes.end());
    TENCAST_CHECK(checkShape(blocks.sizes));
    int64_t count = std::ssize(sizes);
    TENCAST_CHECK(checkMinRank(node.getInput(0), count + 1));
    blocks.axes = getAxisRange(1, count + 1);
    TENCAST_TRY(Tensor margins, node.getMargins(2, count));
    TENCAST_TRY(blocks.margins, node.getSizes(margins, "margins"));
    TENCAST_CHECK(node.require(blocks.margins, "a margin is negative"));
    return blocks;
  }

  /// Takes `[batch, extent, block, extent, block, ..., rest]` to `[blocks, batch, extents, rest]`.
  Ints getOrderToBatch(int64_t rank) const {
    Ints order;
    for (int64_t axis : axes)
      order.push_back(2 * axis);
    order.push_back(0);
    for (int64_t axis : axes)
      order.push_back(2 * axis - 1);
    llvm::append_range(order, getAxisRange(std::ssize(order), rank + std::ssize(axes)));
    return order;
  }

  Exprs sizes;
  Ints axes;
  Exprs margins; ///< Those before each axis, and then those after.
};

Expected<Tensor> lowerSpaceToBatch(Node &node) {
  TENCAST_TRY(SpatialBlocks blocks, SpatialBlocks::read(node));
  TENCAST_TRY(Tensor x, padTensor(node, node.getInput(0), blocks.axes, blocks.margins,
                                  PadMode::Constant, node.getZero()));
  Exprs parts{x.getExtent(0)};
  Exprs shape(x.getShape());
  for (auto [axis, size] : llvm::zip_equal(blocks.axes, blocks.sizes)) {
    TENCAST_TRY(shape[axis], node.divide(shape[axis], size, notInBlocks));
    parts.append({shape[axis], size});
  }
  llvm::append_range(parts, x.getShape().drop_front(blocks.axes.size() + 1));
  TENCAST_CHECK(checkShape(parts));
  shape[0] = shape[0] * product(blocks.sizes);
  return regroup(node, x, parts, blocks.getOrderToBatch(x.getRank()), shape);
}

Expected<Tensor> lowerBatchToSpace(Node &node) {
  TENCAST_TRY(SpatialBlocks blocks, SpatialBlocks::read(node));
  Tensor x = node.getInput(0);
  Exprs shape(x.getShape());
  TENCAST_TRY(shape[0], node.divide(shape[0], product(blocks.sizes), notInBlocks));
  Exprs parts = join({blocks.sizes, shape});
  TENCAST_CHECK(checkShape(parts));
  for (auto [axis, size] : llvm::zip_equal(blocks.axes, blocks.sizes))
    shape[axis] = shape[axis] * size;
  TENCAST_TRY(x, regroup(node, x, parts,
                         graph::invertPermutation(blocks.getOrderToBatch(x.getRank())), shape));
  for (auto [i, axis] : llvm::enumerate(blocks.axes)) {
    Expr kept = shape[axis] - blocks.margins[i] - blocks.margins[i + blocks.axes.size()];
    TENCAST_CHECK(node.require(kept, "the crops remove more than there is"));
    x = node.sliceAxis(x, axis, blocks.margins[i], kept);
  }
  return x;
}

/// `others`, with the main diagonal of each matrix replaced.
Expected<Tensor> setDiagonal(Node &node, const Tensor &others, const Tensor &given) {
  TENCAST_CHECK(checkMinRank(others, 2));
  ArrayRef<Expr> sides = others.getShape().take_back(2);
  TENCAST_TRY(Tensor diagonal,
              node.conform(given,
                           join({others.getShape().drop_back(2), minimum(sides[0], sides[1])}),
                           "the diagonal"));
  return node.map(others.getShape(), [&](Point &at) {
    Expr offset = at[others.getRank() - 1] - at[others.getRank() - 2];
    Scalar element = at.readPadded(diagonal, ArrayRef(at.getPosition()).drop_back(), 0);
    return select(at.within({offset, -offset}), element, at.read(others));
  });
}

Expected<Tensor> lowerMatrixDiag(Node &node) {
  Tensor x = node.getInput(0);
  TENCAST_CHECK(checkMinRank(x, 1));
  Exprs shape = join({x.getShape(), x.getShape().back()});
  TENCAST_CHECK(checkShape(shape));
  return setDiagonal(node, node.fill(shape, x.type, 0), x);
}

} // namespace

Operators getShapeOperators() {
  return {
      {"BATCH_TO_SPACE_ND", "axx", lowerBatchToSpace},
      {"BROADCAST_ARGS", "xx", lowerBroadcastArgs},
      {"BROADCAST_TO", "ax", lowerBroadcastTo},
      {"CONCATENATION", "a|=*", lowerConcatenation},
      {"DEPTH_TO_SPACE", "a", lowerDepthToSpace},
      {"EXPAND_DIMS", "ax", lowerExpandDims},
      {"FILL", "xa", lowerFill},
      {"MATRIX_DIAG", "n", lowerMatrixDiag},
      {"MATRIX_SET_DIAG",
       "n=", [](Node &node) { return setDiagonal(node, node.getInput(0), node.getInput(1)); }},
      {"PACK", "a|=*", lowerPack},
      {"RANGE", "n==", makeRange},
      {"RANK", "a",
       [](Node &node) { return listExtents(node, {}, Expr(node.getInput(0).getRank())); }},
      {"REVERSE_V2", "ax", lowerReverse},
      {"SHAPE", "a", lowerShape},
      {"SPACE_TO_BATCH_ND", "axx", lowerSpaceToBatch},
      {"SPACE_TO_DEPTH", "a", lowerSpaceToDepth},
      {"SQUEEZE", "a", lowerSqueeze},
      {"TILE", "ax", lowerTile},
      {"TRANSPOSE", "ax", lowerTranspose},
      {"UNPACK", "a", lowerUnpack, Operator::anyCount},
      {"ZEROS_LIKE", "a",
       [](Node &node) { return node.broadcast(node.getZero(), node.getInput(0).getShape()); }},
  };
}

} // namespace tencast::tflite
