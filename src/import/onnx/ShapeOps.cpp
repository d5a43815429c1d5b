// Operators that report a shape, or arrange all of a tensor's elements in another.
#include "import/Indexing.h"
#include "import/Slicing.h"
#include "import/onnx/Node.h"

namespace tencast::onnx {
namespace {

Expected<Tensor> lowerShape(Node &node) {
  ArrayRef<Expr> shape = node.getInput(0).getShape();
  int64_t rank = node.getInput(0).getRank();
  auto getBound = [&](StringRef name, int64_t fallback) {
    int64_t bound = node.getInt(name, fallback);
    return std::clamp<int64_t>(bound < 0 ? bound + rank : bound, 0, rank);
  };
  int64_t start = getBound("start", 0);
  int64_t length = std::max<int64_t>(getBound("end", rank) - start, 0);
  return node.getKnownValues().materialize(node.getBuilder(), ElementType::Int64, Expr(length),
                                           shape.slice(start, length));
}

Expected<Tensor> lowerSize(Node &node) {
  return node.map({},
                  [&](Point &point) { return point.index(node.getInput(0).getElementCount()); });
}

/// Replaces the special values in a shape that only a run can tell.
Tensor resolveShape(Node &node, const Tensor &given, ArrayRef<Expr> from, bool zeroCopies) {
  constexpr auto int64 = ElementType::Int64;
  Exprs copied(from.take_front(zeroCopies ? from.size() : 0));
  copied.resize(given.getExtent(0).getConstantTerm());
  Tensor zeros =
      node.getKnownValues().materialize(node.getBuilder(), int64, given.getShape(), copied);
  Tensor extents = node.binary(node.cast(given, int64), zeros, [](Scalar extent, Scalar copy) {
    return select(extent == 0, copy, extent);
  });
  Tensor others = node.reduce(node.unary(extents, abs), 0, Reduction::Product);
  return node.map(given.getShape(), [&](Point &at) {
    Scalar extent = at.read(extents);
    return select(extent == -1, at.index(product(from)) / at.read(others), extent);
  });
}

/// The shape, in which only the elements that are known may be special values.
Expected<Exprs> readShape(Node &node, bool zeroCopies) {
  Tensor x = node.getInput(0);
  Tensor given = node.getInput(1);
  if (!given || node.isKnown(given))
    return node.getList(1, "shape");
  std::optional<int64_t> rank = given.getElementCount().asConstant();
  if (!rank || *rank > Node::maxComputedSizes)
    return node.getSizes(given, "shape");
  given = node.reshape(given, Expr(*rank));
  Tensor resolved = resolveShape(node, given, x.getShape(), zeroCopies);
  Expr most = provablyLess(0, x.getElementCount()) ? x.getElementCount() : Expr::unboundedDim;
  Exprs shape;
  for (int64_t axis = 0; axis < *rank; ++axis) {
    std::optional<Expr> known = node.getKnownValues().find(given, axis);
    shape.push_back(known ? *known
                          : node.defineSize(node.sliceAxis(resolved, 0, axis, 1),
                                            "shape:" + std::to_string(axis), most));
  }
  return shape;
}

Expected<Tensor> lowerReshape(Node &node) {
  Tensor x = node.getInput(0);
  bool zeroCopies = !node.getFlag("allowzero");
  TENCAST_TRY(Exprs shape, readShape(node, zeroCopies));
  return node.reshapeAsAsked(x, shape, zeroCopies);
}

Expected<Tensor> lowerFlatten(Node &node) {
  Tensor x = node.getInput(0);
  int64_t axis = node.getInt("axis", 1);
  if (axis != x.getRank()) {
    TENCAST_TRY(axis, normalizeAxis(axis, x.getRank()));
  }
  return node.reshape(
      x, {product(x.getShape().take_front(axis)), product(x.getShape().drop_front(axis))});
}

Expected<Tensor> lowerSqueeze(Node &node) {
  Tensor x = node.getInput(0);
  TENCAST_TRY(Ints axes, node.getAxes(1, x.getRank()));
  return squeezeAsAsked(node, x, axes);
}

Expected<Tensor> lowerUnsqueeze(Node &node) {
  Tensor x = node.getInput(0);
  TENCAST_TRY(Exprs given, node.getList(1, "axes"));
  TENCAST_TRY(Ints axes, node.getAxes(1, x.getRank() + std::ssize(given)));
  llvm::sort(axes);
  Exprs shape(x.getShape());
  for (int64_t axis : axes)
    shape.insert(shape.begin() + axis, 1);
  TENCAST_CHECK(checkShape(shape));
  return node.reshape(x, shape);
}

Expected<Tensor> lowerTranspose(Node &node) {
  Tensor x = node.getInput(0);
  Ints reversed = llvm::to_vector(llvm::reverse(getAxisRange(0, x.getRank())));
  TENCAST_TRY(Ints permutation, normalizeAxes(node.getInts("perm", reversed), x.getRank()));
  if (std::ssize(permutation) != x.getRank())
    return makeError("'perm' has {0} axes, but the input has {1}", permutation.size(), x.getRank());
  return node.transpose(x, permutation);
}

Expected<Tensor> lowerExpand(Node &node) {
  TENCAST_TRY(Exprs target, node.getShape(node.getInput(1), "shape"));
  TENCAST_TRY(Exprs shape, node.broadcastSizes(node.getInput(0).getShape(), target));
  TENCAST_CHECK(checkShape(shape));
  return node.broadcast(node.stretch(node.getInput(0), shape), shape);
}

Expected<Tensor> lowerConcat(Node &node) {
  int64_t rank = 0;
  for (const Tensor &input : node.getInputs())
    rank = std::max(rank, input.getRank());
  if (!node.has("axis") && node.getOpset() >= 4)
    return makeError("the attribute 'axis' is missing");
  TENCAST_TRY(int64_t axis, node.getAxis(1, rank));
  return node.concat(node.getInputs(), axis);
}

/// How DepthToSpace and SpaceToDepth order the channels of a block.
struct Blocks {
  int64_t size;
  bool isDepthFirst;

  static Expected<Blocks> read(Node &node) {
    TENCAST_CHECK(checkRank(node.getInput(0), 4, 4, "the input"));
    TENCAST_TRY(int64_t size, node.getCount("blocksize", 0));
    TENCAST_TRY(StringRef mode, node.getChoice("mode", {"DCR", "CRD"}));
    return Blocks{size, mode == "DCR"};
  }
};

Expected<Tensor> lowerDepthToSpace(Node &node) {
  TENCAST_TRY(Blocks blocks, Blocks::read(node));
  Tensor x = node.getInput(0);
  int64_t size = blocks.size;
  TENCAST_TRY(Expr channels,
              node.divide(x.getExtent(1), size * size, "the channels do not fill whole blocks"));
  Exprs shape = {x.getExtent(0), channels, x.getExtent(2) * size, x.getExtent(3) * size};
  return node.map(shape, [&](Point &at) {
    Expr inBlock = mod(at[2], size) * size + mod(at[3], size);
    Expr channel = blocks.isDepthFirst ? inBlock * channels + at[1] : at[1] * size * size + inBlock;
    return at.read(x, {at[0], channel, floorDiv(at[2], size), floorDiv(at[3], size)});
  });
}

Expected<Tensor> lowerSpaceToDepth(Node &node) {
  TENCAST_TRY(Blocks blocks, Blocks::read(node));
  Tensor x = node.getInput(0);
  int64_t size = blocks.size;
  TENCAST_TRY(Expr height, node.divide(x.getExtent(2), size, "the height is not in whole blocks"));
  TENCAST_TRY(Expr width, node.divide(x.getExtent(3), size, "the width is not in whole blocks"));
  Tensor split = node.reshape(x, {x.getExtent(0), x.getExtent(1), height, size, width, size});
  Tensor moved =
      node.transpose(split, blocks.isDepthFirst ? Ints{0, 3, 5, 1, 2, 4} : Ints{0, 1, 3, 5, 2, 4});
  return node.reshape(moved, {x.getExtent(0), x.getExtent(1) * size * size, height, width});
}

} // namespace

Operators getShapeOperators() {
  return {
      {"Concat", "a|=*", lowerConcat},    {"DepthToSpace", "a", lowerDepthToSpace},
      {"Expand", "ax", lowerExpand},      {"Flatten", "a", lowerFlatten},
      {"Reshape", "ax", lowerReshape},    {"Shape", "a", lowerShape},
      {"Size", "a", lowerSize},           {"SpaceToDepth", "a", lowerSpaceToDepth},
      {"Squeeze", "a|x", lowerSqueeze},   {"Tile", "ax", lowerTile},
      {"Transpose", "a", lowerTranspose}, {"Unsqueeze", "a|x", lowerUnsqueeze},
  };
}

} // namespace tencast::onnx
