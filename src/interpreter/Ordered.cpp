// The operations that work in order: scan, scatter and sort.
#include "interpreter/DecodedBody.h"
#include "interpreter/Ops.h"

namespace tencast::interpreter {

Error evaluateScan(graph::ScanOp op, TensorLookup lookup, ArrayRef<HostTensor> results) {
  DecodedBody decoded;
  TENCAST_CHECK(decoded.decode(*op.getBody()));
  Tuples inputs(llvm::map_to_vector(op.getInputs(), lookup));
  Tuples totals(results);
  ArrayRef<int64_t> shape = inputs.getShape();
  int64_t stride = countElements(shape.drop_front(op.getAxis() + 1));
  std::vector<double> sums(op.isFloatSum() ? stride : 0);
  for (int64_t offset = 0, count = countElements(shape); offset < count; ++offset) {
    Tuple next = inputs.load(offset);
    bool isFirst = offset / stride % shape[op.getAxis()] == 0;
    if (!sums.empty()) {
      double &sum = sums[offset % stride];
      sum = (isFirst ? -0.0 : sum) + llvm::bit_cast<float>(uint32_t(next.front()));
      totals.store(offset, {llvm::bit_cast<uint32_t>(float(sum))});
      continue;
    }
    totals.store(offset, isFirst ? next : decoded.combine(totals.load(offset - stride), next));
  }
  return Error::success();
}

Error evaluateScatter(graph::ScatterOp op, TensorLookup lookup, const HostTensor &result) {
  DecodedBody decoded;
  TENCAST_CHECK(decoded.decode(*op.getBody()));
  Tuples base(lookup(op.getBase()));
  Tuples indices(lookup(op.getIndices()));
  Tuples updates(lookup(op.getUpdates()));
  Tuples rows(result);
  for (int64_t offset : llvm::seq(result.getElementCount()))
    rows.store(offset, base.load(offset));

  int64_t length = countElements(rows.getShape().drop_front());
  for (int64_t update : llvm::seq(indices.getShape().front())) {
    auto row = static_cast<int64_t>(indices.load(update).front());
    if (row < 0 || row >= rows.getShape().front())
      continue;
    for (int64_t column : llvm::seq(length)) {
      int64_t place = (row * length) + column;
      rows.store(place,
                 decoded.combine(rows.load(place), updates.load((update * length) + column)));
    }
  }
  return Error::success();
}

Error evaluateSort(graph::SortOp op, TensorLookup lookup, ArrayRef<HostTensor> results) {
  DecodedBody decoded;
  TENCAST_CHECK(decoded.decode(*op.getBody()));
  Tuples inputs(llvm::map_to_vector(op.getInputs(), lookup));
  Tuples sorted(results);
  int64_t length = inputs.getShape().back();
  int64_t count = sorted.getShape().back();
  if (count > length)
    return makeError("a sort cannot give {0} of {1} elements", count, length);

  for (int64_t row = 0; row * count < results.front().getElementCount(); ++row) {
    std::vector<Tuple> tuples;
    for (int64_t index : llvm::seq(length))
      tuples.push_back(inputs.load((row * length) + index));
    std::ranges::partial_sort(
        tuples, tuples.begin() + count,
        [&](const Tuple &lhs, const Tuple &rhs) { return decoded.combine(lhs, rhs).front() != 0; });
    for (int64_t index : llvm::seq(count))
      sorted.store((row * count) + index, tuples[index]);
  }
  return Error::success();
}

} // namespace tencast::interpreter
