// Plain convolutions, for a caller that has its channels on axis 1.
#include "import/Convolution.h"

namespace tencast::importer {

Ints getChannelsLast(int64_t rank) {
  Ints permutation = getAxisRange(0, rank);
  std::rotate(permutation.begin() + 1, permutation.begin() + 2, permutation.end());
  return permutation;
}

Expected<Tensor> emitConv(TensorBuilder &emitter, const Tensor &input, const Tensor &filter,
                          const graph::ConvWindow &window, ArrayRef<Expr> outputs) {
  Exprs shape = join({{input.getExtent(0), filter.getShape().back()}, outputs});
  TENCAST_CHECK(checkShape(shape));
  if (filter.getElementCount() == 0)
    return emitter.fill(shape, input.type, 0);
  Value conv = emitter.getBuilder().conv(input.value, filter.value, window, outputs);
  return emitter.transpose({conv, input.type},
                           graph::invertPermutation(getChannelsLast(input.getRank())));
}

} // namespace tencast::importer
