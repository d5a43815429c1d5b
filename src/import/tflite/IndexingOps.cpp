// Operators that read or write at positions that are data.
#include "import/Indexing.h"
#include "import/Ordering.h"
#include "import/tflite/Quantized.h"

#include "tencast.h"

namespace tencast::tflite {
namespace {

Expected<Tensor> lowerGather(Node &node) {
  const auto &options = node.getOptions<schema::GatherOptions>();
  Tensor data = node.getInput(0);
  Tensor indices = node.getInput(1);
  TENCAST_TRY(int64_t axis, normalizeAxis(options.axis(), data.getRank()));
  int64_t batchRank = options.batch_dims() + (options.batch_dims() < 0 ? indices.getRank() : 0);
  if (batchRank == 0)
    return gatherAxis(node, data, indices, axis, Negatives::Fail);
  if (batchRank < 0 || batchRank > std::min(axis, indices.getRank()))
    return makeError("'batch_dims' cannot be {0}", options.batch_dims());

  ArrayRef<Expr> shape = data.getShape();
  ArrayRef<Expr> own = indices.getShape().drop_front(batchRank);
  TENCAST_TRY(indices,
              node.conform(indices, join({shape.take_front(batchRank), own}), "'indices'"));
  assertPositions(node, indices, shape[axis]);
  return node.map(join({shape.take_front(axis), own, shape.drop_front(axis + 1)}), [&](Point &at) {
    ArrayRef<Expr> position = at.getPosition();
    Scalar index =
        at.read(indices, join({position.take_front(batchRank), position.slice(axis, own.size())}));
    return at.gather(
        data, join({position.take_front(axis), Expr(0), position.drop_front(axis + own.size())}),
        axis, index);
  });
}

Expected<Tensor> lowerGatherTuples(Node &node) {
  return gatherTuples(node, node.getInput(0), node.getInput(1), 0, Negatives::Fail);
}

Expected<Tensor> lowerEmbeddingLookup(Node &node) {
  TENCAST_CHECK(checkMinRank(node.getInput(1), 1));
  Tensor table = node.getInput(1);
  ElementType type = node.getOutputInfo().type;
  if (isFloat(type)) {
    TENCAST_TRY(table, dequantizeWeights(node, 1));
  }
  Tensor rows = gatherAxis(node, table, node.getInput(0), 0, Negatives::Fail);
  return isFloat(type) ? node.cast(rows, type) : rows;
}

Expected<Tensor> lowerOneHot(Node &node) {
  Tensor indices = node.getInput(0);
  TENCAST_TRY(Expr depth, node.getSize(node.getInput(1), "depth"));
  TENCAST_CHECK(node.require(depth, "'depth' is negative"));
  TENCAST_TRY(Tensor on, node.getScalar(2, "'on_value'"));
  TENCAST_TRY(Tensor off, node.getScalar(3, "'off_value'"));
  TENCAST_TRY(int64_t axis, normalizeAxis(node.getOptions<schema::OneHotOptions>().axis(),
                                          indices.getRank() + 1));
  Exprs shape(indices.getShape());
  shape.insert(shape.begin() + axis, depth);
  return node.map(shape, [&](Point &point) {
    Exprs at = point.getPosition();
    at.erase(at.begin() + axis);
    Scalar index = point.read(indices, at);
    Scalar isHot = index == point.index(point[axis], indices.type);
    Scalar hot = point.read(on);
    return select(isHot, hot, point.read(off));
  });
}

Expected<Tensor> lowerReverseSequence(Node &node) {
  const auto &options = node.getOptions<schema::ReverseSequenceOptions>();
  TENCAST_TRY(Ints axes,
              normalizeAxes({options.batch_dim(), options.seq_dim()}, node.getInput(0).getRank()));
  return reverseSequences(node, node.getInput(0), node.getInput(1), axes[0], axes[1]);
}

/// The last axis of `indices` holds positions in the first axes of `base`.
Expected<Tensor> scatterTuples(Node &node, const Tensor &base, Tensor indices, Tensor updates,
                               Combiner combine) {
  TENCAST_CHECK(checkRank(indices, 1, std::numeric_limits<int64_t>::max(), "'indices'"));
  std::optional<int64_t> depth = indices.getShape().back().asConstant();
  if (!depth)
    return needsFixedDims("the last extent of the indices must be constant");
  TENCAST_CHECK(checkMinRank(base, *depth));
  ArrayRef<Expr> outer = base.getShape().take_front(*depth);
  ArrayRef<Expr> row = base.getShape().drop_front(*depth);
  TENCAST_TRY(updates,
              node.conform(updates, join({indices.getShape().drop_back(), row}), "'updates'"));
  Tensor offsets = flatten(node, getTupleOffsets(node, indices, outer, Negatives::Fail));
  Tensor rows = scatter(node, node.reshape(base, join({product(outer), row})), offsets,
                        node.reshape(updates, join({offsets.getShape(), row})), combine);
  return node.reshape(rows, base.getShape());
}

Expected<Tensor> lowerScatterTuples(Node &node) {
  TENCAST_TRY(Exprs shape, node.getShape(node.getInput(2), "shape"));
  ElementType type = node.getInput(1).type;
  Tensor updates = node.cast(node.getInput(1), getComputeType(type));
  TENCAST_TRY(Tensor sums, scatterTuples(node, node.fill(shape, updates.type, 0), node.getInput(0),
                                         updates, [&](Scalar a, Scalar b) {
                                           return type == ElementType::Bool ? a | b : a + b;
                                         }));
  return node.cast(sums, type);
}

Expected<Tensor> lowerSparseToDense(Node &node) {
  TENCAST_CHECK(checkRank(node.getInput(0), 0, 2, "'indices'"));
  Tensor indices = node.alignTo(node.getInput(0), 0, 2);
  TENCAST_TRY(Exprs shape, node.getShape(node.getInput(1), "output_shape"));
  TENCAST_TRY(Tensor others, node.getScalar(3, "'default_value'"));
  Tensor values = node.getInput(2);
  if (values.getRank() == 0)
    values = node.broadcast(values, indices.getExtent(0));
  return scatterTuples(node, node.broadcast(others, shape), indices, values, nullptr);
}

Scalar combineSegment(Reduction kind, const Scalar &a, const Scalar &b) {
  if (kind == Reduction::Sum || kind == Reduction::Product)
    return kind == Reduction::Sum ? a + b : a * b;
  return kind == Reduction::Max ? max(a, b) : min(a, b);
}

/// An id below 0 is in no segment.
Expected<Tensor> reduceSegments(Node &node, const Expr &count, Reduction kind) {
  Tensor x = node.widen(node.getInput(0));
  TENCAST_CHECK(checkMinRank(x, node.getInput(1).getRank()));
  int64_t depth = node.getInput(1).getRank();
  TENCAST_TRY(Tensor ids,
              node.conform(node.getInput(1), x.getShape().take_front(depth), "'segment_ids'"));
  TENCAST_CHECK(node.require(count, "the number of segments is negative"));
  Exprs shape = join({count, x.getShape().drop_front(depth)});
  TENCAST_CHECK(checkShape(shape));
  ids = flatten(node, node.cast(ids, ElementType::Int64));
  x = node.reshape(x, replace(shape, 0, ids.getExtent(0)));
  node.assertEach(
      ids, [&](Point &at, Scalar id) { return id < at.index(count); }, TENCAST_BAD_INDEX,
      "a segment's id is out of range");
  auto getEmpty = [&](Point &at) {
    Scalar identity = at.constant(x.type, node.getIdentity(kind, node.getInput(0).type, x.type));
    double largest = std::numeric_limits<float>::max();
    return x.type == ElementType::Float32 ? clamp(identity, -largest, largest) : identity;
  };
  // Keras multiplies extents this way. Unlike a scatter, a map leaves them known.
  if (std::optional<Exprs> known = node.getKnownValues().find(ids);
      known && x.getRank() == 1 && !isFloat(x.type))
    return node.cast(node.map(shape,
                              [&](Point &at) {
                                Scalar total = getEmpty(at);
                                for (auto [i, id] : llvm::enumerate(*known)) {
                                  Scalar more =
                                      combineSegment(kind, total, at.read(x, Expr(int64_t(i))));
                                  Scalar segment = at.index(at[0]);
                                  total = select(segment == at.index(id), more, total);
                                }
                                return total;
                              }),
                     node.getInput(0).type);
  Tensor totals = scatter(node, node.map(shape, getEmpty), ids, x,
                          [&](Scalar a, Scalar b) { return combineSegment(kind, a, b); });
  return node.cast(totals, node.getInput(0).type);
}

template <Reduction Kind>
Expected<Tensor> lowerUnsortedSegments(Node &node) {
  TENCAST_TRY(Expr count, node.getSize(node.getInput(2), "num_segments"));
  return reduceSegments(node, count, Kind);
}

Expected<Tensor> lowerSegmentSum(Node &node) {
  Tensor last = node.reduce(flatten(node, node.getInput(1)), 0, Reduction::Max);
  TENCAST_TRY(Expr count, node.getSize(node.unary(last, [](Scalar id) { return max(id, -1) + 1; }),
                                       "segments"));
  return reduceSegments(node, count, Reduction::Sum);
}

} // namespace

Operators getIndexingOperators() {
  return {
      {"EMBEDDING_LOOKUP", "xn", lowerEmbeddingLookup},
      {"GATHER", "ai", lowerGather},
      {"GATHER_ND", "ai", lowerGatherTuples},
      {"ONE_HOT", "xxa<", lowerOneHot},
      {"REVERSE_SEQUENCE", "ax", lowerReverseSequence},
      {"SCATTER_ND", "xax", lowerScatterTuples},
      {"SEGMENT_SUM", "nx", lowerSegmentSum},
      {"SPARSE_TO_DENSE", "xxa<", lowerSparseToDense},
      {"UNSORTED_SEGMENT_MAX", "nxx", lowerUnsortedSegments<Reduction::Max>},
      {"UNSORTED_SEGMENT_MIN", "nxx", lowerUnsortedSegments<Reduction::Min>},
      {"UNSORTED_SEGMENT_PROD", "nxx", lowerUnsortedSegments<Reduction::Product>},
      {"UNSORTED_SEGMENT_SUM", "nxx", lowerUnsortedSegments<Reduction::Sum>},
  };
}

} // namespace tencast::tflite
