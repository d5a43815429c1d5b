// The meaning of `graph.lookup`. It adds in float64, and rounds once.
#include "interpreter/DecodedBody.h"
#include "interpreter/Ops.h"

#include <cmath>

namespace tencast::interpreter {
namespace {

int64_t loadInteger(const HostTensor &tensor, int64_t offset) {
  return llvm::SignExtend64(Elements(tensor).load(offset), 8 * getInfo(tensor.type).bytes);
}

int64_t countFromFront(int64_t position, int64_t extent) {
  return position < 0 ? position + extent : position;
}

} // namespace

void evaluateLookup(graph::LookupOp op, TensorLookup lookup, const HostTensor &rows,
                    const HostTensor &valid) {
  HostTensor table = lookup(op.getTable());
  HostTensor indices = lookup(op.getIndices());
  int64_t length = std::clamp<int64_t>(loadInteger(lookup(op.getLength()), 0), 0, indices.shape[0]);
  auto getBound = [&](Value bounds, int64_t bag) {
    return std::clamp<int64_t>(countFromFront(loadInteger(lookup(bounds), bag), length), 0, length);
  };
  int64_t width = table.shape[1];
  bool isMax = op.getMode() == "max";
  bool isValid = true;
  for (int64_t bag : llvm::seq(rows.shape[0])) {
    std::vector<double> totals(width, isMax ? -std::numeric_limits<double>::infinity() : 0);
    int64_t start = getBound(op.getStarts(), bag);
    int64_t end = getBound(op.getEnds(), bag);
    for (int64_t position = start; position < end; ++position) {
      int64_t row = countFromFront(loadInteger(indices, position), table.shape[0]);
      if (row < 0 || row >= table.shape[0]) {
        isValid = false;
        row = table.shape[0] - 1;
      }
      double weight = op.getWeights() ? loadFloat(lookup(op.getWeights()), position) : 1;
      for (auto [column, total] : llvm::enumerate(totals)) {
        double next = weight * loadFloat(table, (row * width) + int64_t(column));
        if (!isMax)
          total += next;
        else if (next > total || std::isnan(next))
          total = next;
      }
    }
    int64_t divisor = op.getMode() == "mean" ? std::max<int64_t>(end - start, 1) : 1;
    for (int64_t column : llvm::seq(width))
      storeFloat(rows, (bag * width) + column, totals[column] / double(divisor));
  }
  Elements(valid).store(0, isValid);
}

} // namespace tencast::interpreter
