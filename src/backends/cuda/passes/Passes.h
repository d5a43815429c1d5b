// This back end's passes on graphs. Each runs on a function.
#pragma once

#include "backends/cuda/schedule/Gpu.h"

#include "mlir/Pass/Pass.h"

namespace tencast::cuda {

/// `cuda-split-sums`: `passes::splitReductions`, with a GPU's numbers. A long product with few
/// results first becomes a reduction.
std::unique_ptr<mlir::Pass> createSplitSumsPass(const Gpu &gpu);

/// `cuda-split-ordered`: cuts scatters, sorts and scans that one kernel could not share out among
/// blocks into several.
///
///     scatter(base, i, u)   =>   i', order = sort(i, 0..M);  scatter(base, i', u[order])
///     sort(x)               =>   sort(sort(chunks of x))     the second only merges
///     scan(x)               =>   s = scan(chunks of x);  combine(scan(last of each s), s)
std::unique_ptr<mlir::Pass> createSplitOrderedPass(const Gpu &gpu);

/// `cuda-split-products`: where a long sum has too few results to occupy the GPU, its parts become
/// a batch of products.
///
///     dot(x, w)   =>   sum(dot(parts of x, parts of w))
std::unique_ptr<mlir::Pass> createSplitProductsPass(const Gpu &gpu);

/// `cuda-split-fourier`: `passes::splitFourier`, down to lines that fit a thread's registers.
std::unique_ptr<mlir::Pass> createSplitFourierPass();

/// `cuda-schedule`: tiles each product for the tensor cores, and packs its weights in the order in
/// which the lanes hold them.
std::unique_ptr<mlir::Pass> createSchedulePass(const Gpu &gpu);

/// `cuda-fuse`: `passes::fuse`, with this back end's rules.
std::unique_ptr<mlir::Pass> createFusePass();

/// `cuda-fuse-siblings`: products of one tensor, such as an attention's queries, keys and values,
/// become the stages of one kernel, and so one launch.
std::unique_ptr<mlir::Pass> createFuseSiblingsPass();

} // namespace tencast::cuda
