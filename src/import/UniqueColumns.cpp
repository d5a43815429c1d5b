// A hash table removes most repeated columns in linear time. Sorting the rest finds the others.
#include "import/UniqueColumns.h"

#include "import/Bits.h"
#include "import/Ordering.h"

namespace tencast::importer {
namespace {

/// The table then stays in L2. With more distinct columns than this, sorting those dominates.
constexpr int64_t maxHashSlots = 1 << 16;

/// For each column, an equal one that is no later. A first occurrence is its own.
Tensor findEarlierCopies(NodeBuilder &node, const Tensor &matrix) {
  constexpr ElementType uint64 = ElementType::UInt64;
  const Expr &count = matrix.getExtent(1);
  Expr slotCount = minimum(count, maxHashSlots);
  Tensor terms = node.map(matrix.getShape(), [&](Point &point) {
    Scalar salt = mixBits(point, point.index(point[0], uint64));
    return mixBits(point, getSortKey(point.read(matrix)).to(uint64) + salt);
  });
  Tensor hashes = node.reduce(terms, 0, Reduction::Sum);
  Tensor slots = node.map(count, [&](Point &point) {
    Scalar fraction = point.read(hashes, {0, point[0]}) >> 32;
    return ((fraction * point.index(slotCount, uint64)) >> 32).to(ElementType::Int64);
  });
  Tensor earliest =
      scatter(node, node.fill(slotCount, ElementType::Int64, double(Expr::unboundedDim)), slots,
              getPositions(node, count, 0), [](Scalar a, Scalar b) { return min(a, b); });
  Tensor candidates = take(node, earliest, 0, slots);
  Tensor differs = node.map(matrix.getShape(), [&](Point &point) {
    Scalar other = point.gather(matrix, point.getPosition(), 1, point.read(candidates));
    return getSortKey(point.read(matrix)) != getSortKey(other);
  });
  Tensor collides = node.reduce(differs, 0, Reduction::Max);
  return node.map(count, [&](Point &point) {
    Scalar own = point.index(point[0]);
    return select(point.read(collides, {0, point[0]}) != 0, own, point.read(candidates));
  });
}

/// Sorts a list of columns. It is a stable sort by each row in turn, from the last.
Expected<Tensor> sortColumns(NodeBuilder &node, const Tensor &matrix, const Tensor &columns) {
  Expr height = matrix.getExtent(0);
  Expr count = columns.getExtent(0);
  if (matrix.getElementCount() == 0)
    return columns;
  auto sortByRow = [&](const Expr &step, ArrayRef<Tensor> carried) -> Expected<Iteration> {
    Tensor keys = node.map(count, [&](Point &point) {
      return point.gather(matrix, {height - 1 - step, 0}, 1, point.read(carried[0]));
    });
    return Iteration{{take(node, carried[0], 0, sort(node, keys, count).indices)}};
  };
  if (height == 1) {
    TENCAST_TRY(Iteration only, sortByRow(0, columns));
    return only.carried[0];
  }
  TENCAST_TRY(Tensors results, node.loop(height, {}, columns, sortByRow));
  return results[0];
}

/// Whether each column, in the given order, is the first of a run of equal ones.
Tensor findRunStarts(NodeBuilder &node, const Tensor &matrix, const Tensor &order) {
  Tensor differs = node.map({matrix.getExtent(0), order.getExtent(0)}, [&](Point &point) {
    auto read = [&](const Expr &column) {
      return getSortKey(
          point.gather(matrix, point.getPosition(), 1, point.read(order, column, column)));
    };
    Scalar previous = read(point[1] - 1);
    return previous != read(point[1]);
  });
  Tensor anyDiffers = node.reduce(differs, 0, Reduction::Max);
  return node.map(order.getShape(), [&](Point &point) {
    Scalar isFirst = point.within(-point[0]);
    return isFirst | (point.read(anyDiffers, {0, point[0]}) != 0);
  });
}

/// A list of `length` whose element `places[i]` is `values[i]`.
Tensor place(NodeBuilder &node, const Tensor &values, const Tensor &places, const Expr &length) {
  return scatter(node, node.fill(length, values.type, 0), places, values);
}

} // namespace

Expected<UniqueColumns> findUniqueColumns(NodeBuilder &node, const Tensor &matrix, bool isSorted) {
  const Expr &length = matrix.getExtent(1);
  Tensor copies = findEarlierCopies(node, matrix);
  Tensor isKept = node.map(length, [&](Point &point) {
    Scalar own = point.index(point[0]);
    return point.read(copies) == own;
  });
  TENCAST_TRY(Tensor kept, findTrue(node, isKept, "candidates"));
  TENCAST_TRY(Tensor order, sortColumns(node, matrix, kept));
  Tensor isStart = findRunStarts(node, matrix, order);
  TENCAST_TRY(Tensor starts, findTrue(node, isStart));
  const Expr &count = starts.getExtent(0);

  Tensor firsts = take(node, order, 0, starts);
  Tensor numbers = numberTrue(node, isStart);
  if (!isSorted) {
    Sorted byPlace = sort(node, node.cast(firsts, ElementType::Int32), count);
    numbers =
        take(node, place(node, getPositions(node, count, 0), byPlace.indices, count), 0, numbers);
    firsts = node.cast(byPlace.values, ElementType::Int64);
  }
  Tensor inverse = take(node, place(node, numbers, order, length), 0, copies);
  Tensor counts = scatter(node, node.fill(count, ElementType::Int64, 0), inverse,
                          node.fill(length, ElementType::Int64, 1), std::plus());
  return UniqueColumns{firsts, inverse, counts};
}

} // namespace tencast::importer
