// Plain and transposed convolutions whose results have their channels on axis 1.
#pragma once

#include "import/TensorBuilder.h"
#include "import/WindowAxis.h"

namespace tencast::importer {

/// The permutation that moves axis 1 to the end.
Ints getChannelsLast(int64_t rank);
/// Takes operands with channels innermost, and gives `[N, M, outputs...]`.
Expected<Tensor> emitConv(TensorBuilder &emitter, const Tensor &input, const Tensor &filter,
                          const graph::ConvWindow &window, ArrayRef<Expr> outputs);

/// `x` is `[N, C, spatial...]` and `filter` is `[C, M / groups, window...]`, both of an accumulator
/// type. The window's padding is what the result loses.
Expected<Tensor> convolveTransposed(TensorBuilder &emitter, const Tensor &x, const Tensor &filter,
                                    const SlidingWindow &window, int64_t groups);
/// Adds `[N, channels * taps, blocks]` up into an image with the window's outputs as its extents.
Expected<Tensor> addColumns(TensorBuilder &emitter, const Tensor &columns,
                            const SlidingWindow &window, ArrayRef<Expr> blocks,
                            const Expr &channels);

} // namespace tencast::importer
