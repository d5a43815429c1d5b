// Operators that write at places that are data.
#include "graph/Maps.h"
#include "import/Arithmetic.h"
#include "import/Indexing.h"
#include "import/Ordering.h"
#include "import/onnx/Node.h"
#include "import/onnx/SliceAssignment.h"
#include "import/onnx/Window.h"

#include "tencast.h"

namespace tencast::onnx {
namespace {

/// The mean of each row of `base` and its updates.
Tensor scatterMean(Node &node, const Tensor &base, const Tensor &rows, const Tensor &updates) {
  ElementType wide = isFloat(base.type)    ? ElementType::Float64
                     : isSigned(base.type) ? ElementType::Int64
                                           : ElementType::UInt64;
  Tensor counts = scatter(node, node.fill(base.getExtent(0), wide, 1), rows,
                          node.fill(rows.getShape(), wide, 1), std::plus());
  auto withCounts = [&](const Tensor &values, const Tensor &rowCounts, Combiner compute) {
    return node.binary(node.cast(values, wide), node.alignTo(rowCounts, 0, base.getRank()),
                       compute);
  };
  auto sum = [&](Combiner term) {
    return scatter(node, withCounts(base, counts, term), rows,
                   withCounts(updates, take(node, counts, 0, rows), term), std::plus());
  };
  if (isFloat(base.type))
    return withCounts(sum([](Scalar x, Scalar) { return x; }), counts, std::divides());
  // The sum itself might overflow, but those of the quotients and of the remainders cannot.
  return node.binary(sum(std::divides()), withCounts(sum(std::modulus()), counts, divideDown),
                     std::plus());
}

Expected<StringRef> getScatterReduction(Node &node) {
  return node.getChoice("reduction", {"none", "add", "mul", "max", "min", "mean"});
}

/// Scatters by the attribute "reduction", in some type at least as wide as that of `base`.
Expected<Tensor> reduceRows(Node &node, const Tensor &base, const Tensor &rows,
                            const Tensor &updates) {
  TENCAST_TRY(StringRef reduction, getScatterReduction(node));
  bool isBool = base.type == ElementType::Bool;
  if (reduction == "none")
    return scatter(node, base, rows, updates);
  if (reduction == "mean" && isBool)
    return makeError("booleans have no mean");
  if (reduction == "mean")
    return scatterMean(node, base, rows, updates);
  auto combine = [&](Scalar old, Scalar update) {
    if (reduction == "add")
      return isBool ? old | update : old + update;
    if (reduction == "mul")
      return old * update;
    return reduction == "max" ? max(old, update) : min(old, update);
  };
  ElementType type = getComputeType(base.type);
  return scatter(node, node.cast(base, type), rows, node.cast(updates, type), combine);
}

/// `offsets` counts positions in the first `depth` axes of `data`, and `updates` holds the rest of
/// the axes for each.
Expected<Tensor> scatterAt(Node &node, const Tensor &data, int64_t depth, const Tensor &offsets,
                           const Tensor &updates) {
  ArrayRef<Expr> row = data.getShape().drop_front(depth);
  Tensor base = node.reshape(data, join({product(data.getShape().take_front(depth)), row}));
  TENCAST_TRY(Tensor result,
              reduceRows(node, base, flatten(node, offsets),
                         node.reshape(updates, join({offsets.getElementCount(), row}))));
  return node.reshape(node.cast(result, data.type), data.getShape());
}

Expected<Tensor> lowerScatterND(Node &node) {
  Tensor data = node.getInput(0);
  Tensor indices = node.getInput(1);
  TENCAST_CHECK(checkRank(indices, 1, std::numeric_limits<int64_t>::max(), "'indices'"));
  ArrayRef<Expr> tuples = indices.getShape().drop_back();
  // If the length of a tuple is a free dimension, the ranks say what it has to be.
  int64_t implied = data.getRank() + std::ssize(tuples) - node.getInput(2).getRank();
  int64_t depth = indices.getShape().back().asConstant().value_or(std::max<int64_t>(implied, 0));
  TENCAST_CHECK(checkMinRank(data, std::max<int64_t>(depth, 1)));
  TENCAST_TRY(indices, node.conform(indices, join({tuples, Expr(depth)}), "'indices'"));
  TENCAST_TRY(Tensor updates,
              node.conform(node.getInput(2), join({tuples, data.getShape().drop_front(depth)}),
                           "'updates'"));
  TENCAST_TRY(StringRef reduction, getScatterReduction(node));
  if (auto slice = reduction == "none" ? findAssignedEnd(node, data, indices) : std::nullopt)
    return assignSlice(node, data, *slice, updates);
  Tensor offsets =
      getTupleOffsets(node, indices, data.getShape().take_front(depth), Negatives::Wrap);
  return scatterAt(node, data, depth, offsets, updates);
}

/// False if the tensor is a view that repeats its elements along the axis, as Expand makes one.
bool variesAlong(Value tensor, int64_t axis) {
  graph::ReadOp read = graph::getViewRead(tensor.getDefiningOp());
  if (!read)
    return graph::getShape(tensor)[axis] != 1;
  return llvm::any_of(llvm::enumerate(read.getPosition()), [&](const auto &source) {
    return source.value().usesIndex(axis) && variesAlong(read.getTensor(), source.index());
  });
}

/// `tensor`, which must have `shape`, as a list. Unlike a reshape of the conformed tensor, it
/// needs no division where the two spell their extents differently.
Expected<Tensor> conformAndFlatten(Node &node, const Tensor &tensor, ArrayRef<Expr> shape,
                                   const llvm::Twine &what) {
  TENCAST_CHECK(node.conform(tensor, shape, what).takeError());
  return node.sliceAxis(flatten(node, tensor), 0, 0, product(shape));
}

Expected<Tensor> lowerScatterElements(Node &node) {
  Tensor data = node.getInput(0);
  Tensor indices = node.getInput(1);
  TENCAST_TRY(int64_t axis, node.getAxis(0, data.getRank()));
  TENCAST_CHECK(checkRank(indices, data.getRank(), data.getRank(), "'indices'"));
  Exprs shape(indices.getShape());
  // PyTorch scatters whole rows by repeating each index along the last axes.
  int64_t depth = data.getRank();
  while (depth > axis + 1 && shape[depth - 1] == data.getExtent(depth - 1) &&
         provablyLess(0, shape[depth - 1]) && !variesAlong(indices.value, depth - 1))
    indices = node.sliceAxis(indices, --depth, 0, 1);
  TENCAST_CHECK(checkElementIndices(node, data, indices, axis));
  TENCAST_TRY(Tensor updates, depth == data.getRank()
                                  ? conformAndFlatten(node, node.getInput(2), shape, "'updates'")
                                  : node.conform(node.getInput(2), shape, "'updates'"));

  Exprs strides = getDenseStrides(data.getShape().take_front(depth));
  Tensor offsets = node.map(indices.getShape(), [&](Point &point) {
    Exprs at = replace(ArrayRef(point.getPosition()).take_front(depth), axis, 0);
    Scalar line = point.index(getOffset(at, strides));
    Scalar index = point.wrap(point.read(indices), data.getExtent(axis));
    return line + index * point.index(strides[axis]);
  });
  return scatterAt(node, data, depth, offsets, updates);
}

/// The indices count positions in the result, whichever way its shape is given.
Expected<Tensor> lowerMaxUnpool(Node &node) {
  Tensor x = node.getInput(0);
  TENCAST_CHECK(checkMinRank(x, 3));
  if (!node.has("kernel_shape"))
    return makeError("the attribute 'kernel_shape' is missing");
  TENCAST_TRY(Ints sizes, getWindowInts(node, "kernel_shape", x.getRank() - 2, 1));
  TENCAST_TRY(Window window, Window::read(node, sizes));
  Exprs shape(x.getShape().take_front(2));
  for (auto [axis, extent] : llvm::zip_equal(window.axes, x.getShape().drop_front(2)))
    shape.push_back((extent - 1) * axis.stride + axis.getSpan() - axis.before - axis.after);
  if (node.getInput(2)) {
    TENCAST_TRY(Tensor given, node.conform(node.getInput(2), Expr(x.getRank()), "'output_shape'"));
    TENCAST_TRY(shape, node.getShape(given, "output_shape"));
  }
  TENCAST_CHECK(checkShape(shape));
  TENCAST_CHECK(node.require(shape, "the padding is larger than the result"));

  TENCAST_TRY(Tensor indices,
              conformAndFlatten(node, node.cast(node.getInput(1), ElementType::Int64), x.getShape(),
                                "the tensor of indices"));
  auto isValid = [&](Point &point, Scalar index) {
    return (index >= 0) & (index < point.index(product(shape)));
  };
  node.assertEach(indices, isValid, TENCAST_BAD_INDEX,
                  "an index is out of range for the shape " + describe(shape));
  Tensor zeros = node.fill(product(shape), x.type, 0);
  return node.reshape(scatter(node, zeros, indices, flatten(node, x)), shape);
}

} // namespace

Operators getScatterOperators() {
  return {
      {"MaxUnpool", "fx|x", lowerMaxUnpool},
      {"Scatter", "ax=", lowerScatterElements},
      {"ScatterElements", "ax=", lowerScatterElements},
      {"ScatterND", "ax=", lowerScatterND},
  };
}

} // namespace tencast::onnx
