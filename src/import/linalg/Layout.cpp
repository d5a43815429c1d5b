// Wraps each operation in transpositions, which `simplify` folds into its neighbours.
#include "import/linalg/Layout.h"

#include "graph/Maps.h"

namespace tencast::linalg {
namespace {

/// Fewer matrices would leave most lanes idle, and a longer row fills vectors by itself.
constexpr int64_t minItemsInLanes = 8;
constexpr int64_t maxSideInLanes = 16;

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

Matrices Layout::setRow(const Matrices &a, const Expr &row, const Matrices &elements) const {
  return view(update(e, toStored(a), toStored(elements), graph::permute({0, row, 0}, order)));
}

Matrices Layout::addRows(const Matrices &a) const {
  return view(sum(e, toStored(a), getRowAxis()));
}

Tensor Layout::findGreatestRows(const Tensor &a) const {
  Tensor sizes = toStored(a).real;
  Tensor rows = e.map(sizes.getShape(),
                      [&](Point &at) { return at.index(at[getRowAxis()], ElementType::Int32); });
  return view(e.reduceWithIndex(sizes, rows, getRowAxis(), Reduction::Max, false).second).real;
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
  int64_t most = std::max<int64_t>(chunkBytes >> 10 * 1024 / itemBytes.getConstantTerm(), 1);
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
