// Wraps each operation in transpositions, which `simplify` folds into its neighbours.
#include "import/linalg/Layout.h"

#include "graph/Maps.h"

namespace tencast::linalg {
namespace {

/// Fewer matrices would leave most lanes idle, and a longer row fills vectors by itself.
constexpr int64_t minItemsInLanes = 8;
constexpr int64_t maxSideInLanes = 16;

/// The fastest on Zen 5, for as long as the matrix stays in the last cache. Others share that
/// cache, and from memory a block this narrow takes twice as long.
constexpr int64_t narrowestBlock = 16;
constexpr int64_t maxSurelyCachedBytes = 4 << 20;
constexpr int64_t maxLastCacheBytes = 16 << 20;

/// Half of a usual L2, and enough for a pass over it to be shared between threads.
constexpr int64_t chunkBytes = 512 << 10;
/// A chunk of many items is whole vectors of them.
constexpr int64_t chunkMultiple = 16;

} // namespace

ComplexTensor Layout::toStored(const Matrices &a) const {
  return a.mapParts([&](const Tensor &part) { return e.transpose(part, order); });
}

Matrices Layout::view(const ComplexTensor &stored) const {
  return stored.mapParts(
      [&](const Tensor &part) { return e.transpose(part, graph::invertPermutation(order)); });
}

Matrices Layout::map(ArrayRef<Expr> shape,
                     llvm::function_ref<Complex(Point &, const Place &)> compute) const {
  return view(mapComplex(e, graph::permute(shape, order), [&](Point &at) {
    Exprs position = graph::permute(at.getPosition(), graph::invertPermutation(order));
    return compute(at, {position[0], position[1], position[2]});
  }));
}

Matrices Layout::setBlock(const Matrices &a, const Expr &row, const Expr &column,
                          const Matrices &block, ArrayRef<Tensor> dynamic) const {
  return view(
      update(e, toStored(a), toStored(block), graph::permute({0, row, column}, order), dynamic));
}

Matrices Layout::addRows(const Matrices &a) const {
  return view(sum(e, toStored(a), getRowAxis()));
}

/// Sizes have the order of their bits. Two reductions of integers take a third of the time of one
/// that carries indices and minds NaN.
Tensor Layout::findGreatestRows(const Matrices &a, const Expr &first, const Expr &end) const {
  ElementType bits = a.getType() == ElementType::Float32 ? ElementType::Int32 : ElementType::Int64;
  // A NaN that is added may come out with its sign set.
  auto getSize = [](const Complex &x) { return x.isComplex() ? abs(sumOfAbs(x)) : abs(x.real); };
  auto getKey = [&](Point &at, const Place &p) {
    Scalar key = getSize(read(at, a, {p.item, p.row, p.column})).bitcast(bits);
    return select(at.within({p.row - first, end - 1 - p.row}), key, -1);
  };
  auto reduce = [&](const Matrices &x, Reduction reduction) {
    return view(e.reduce(toStored(x).real, getRowAxis(), reduction)).real;
  };
  Tensor greatest = reduce(map(a.getShape(), getKey), Reduction::Max);
  return reduce(map(a.getShape(),
                    [&](Point &at, const Place &p) {
                      Scalar key = getKey(at, p);
                      Scalar wins = key == at.read(greatest, {p.item, 0, p.column});
                      return select(wins, at.index(p.row, ElementType::Int32), INT32_MAX);
                    }),
                Reduction::Min);
}

Expected<ComplexTensors>
Layout::repeat(const Expr &count, const Matrices &initial,
               llvm::function_ref<Step(const Expr &counter, const Matrices &)> step) const {
  ComplexTensors models;
  auto body = [&](const Expr &counter, ArrayRef<Tensor> carried) -> Expected<Iteration> {
    Step made = step(counter, view(unflatten(carried, initial)[0]));
    models = {initial};
    for (const Matrices &row : made.rows)
      models.push_back(toStored(row));
    return Iteration{toStored(made.next).getParts(), flatten(ArrayRef(models).drop_front())};
  };
  TENCAST_TRY(Tensors parts, e.loop(count, {}, toStored(initial).getParts(), body));
  ComplexTensors results = unflatten(parts, models);
  results[0] = view(results[0]);
  for (ComplexTensor &stack : llvm::drop_begin(results)) {
    Exprs row = graph::permute(stack.getShape().drop_front(), graph::invertPermutation(order));
    stack = mapComplex(e, {row[0], count, row[2]}, [&](Point &at) {
      return read(at, stack, join({at[1], graph::permute({at[0], 0, at[2]}, order)}));
    });
  }
  return results;
}

Matrices makeWorkMatrix(TensorBuilder &e, const Matrices &a, const Expr &rows,
                        const Expr &columns) {
  return setBlock(e, makeZeros(e, a, rows, padForCache(columns, a.getType())), 0, 0, a);
}

int64_t chooseBlockWidth(const Matrices &a) {
  Expr bytes = a.getExtent(1) * a.getExtent(2) * getInfo(a.getType()).bytes * (a.isComplex() + 1);
  int64_t size = bytes.asConstant().value_or(maxLastCacheBytes);
  return narrowestBlock * (size <= maxSurelyCachedBytes ? 1 : size <= maxLastCacheBytes ? 2 : 4);
}

bool suitsLanes(const Matrices &a) {
  return a.getExtent(0).getRange().max >= minItemsInLanes &&
         provablyLess(maximum(a.getExtent(1), a.getExtent(2)), maxSideInLanes + 1);
}

bool hasContiguousRows(const Matrices &a) {
  Value tensor = a.real.value;
  Exprs position = getIndices(a.getShape());
  while (graph::ReadOp view = graph::getViewRead(tensor.getDefiningOp())) {
    if (view->getParentOfType<graph::MapOp>().getPinned())
      break;
    position = compose(view.getPosition(), position);
    tensor = view.getTensor();
  }
  return getOffset(position, getDenseStrides(graph::getShape(tensor))).getStride(2) == Expr(1);
}

Expected<ComplexTensors> computeInChunks(TensorBuilder &e, ArrayRef<Matrices> operands,
                                         ArrayRef<ComplexTensor> blanks, ComputeChunk compute) {
  const Expr &batch = operands[0].getExtent(0);
  Expr itemBytes = 0;
  for (const Tensor &part : flatten(operands))
    itemBytes += product(part.getShape().drop_front()) * getInfo(part.type).bytes;
  if (!itemBytes.isConstant() || itemBytes == 0)
    return compute(operands);
  int64_t most = std::max<int64_t>(chunkBytes / itemBytes.getConstantTerm(), 1);
  if (batch.getRange().max <= 2 * most)
    return compute(operands);

  // The last chunk overlaps the one before it, so that all have one size.
  Expr chunks = ceilDiv(batch, most);
  Expr items = batch.isConstant() ? ceilDiv(batch, chunks) : minimum(batch, most);
  if (batch.isConstant() && most >= 2 * chunkMultiple)
    items = ceilDiv(items, chunkMultiple) * chunkMultiple;
  auto step = [&](const Expr &counter, ArrayRef<ComplexTensor> old) -> Expected<ComplexTensors> {
    Expr first = minimum(counter * items, batch - items);
    ComplexTensors chunk;
    for (const Matrices &operand : operands)
      chunk.push_back(
          operand.mapParts([&](const Tensor &part) { return e.sliceAxis(part, 0, first, items); }));
    TENCAST_TRY(ComplexTensors results, compute(chunk));
    for (auto [result, whole] : llvm::zip_equal(results, old))
      result = update(e, whole, result, replace(Exprs(whole.getRank(), 0), 0, first));
    return results;
  };
  return repeat(e, batch.isConstant() ? ceilDiv(batch, items) : chunks, blanks, step);
}

} // namespace tencast::linalg
