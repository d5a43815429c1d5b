// Sliding windows: inputs that a call returns shifted along one axis, with new elements in the gap.
#pragma once

#include "graph/Windows.h"

namespace mlir {
class Pass;
} // namespace mlir

namespace tencast::passes {

struct SlidingWindow {
  mlir::BlockArgument input;
  size_t output = 0;
  graph::WindowShift shift;
  Expr block; ///< How many elements arrive in a call. That may be more than the window holds.
};

/// Those whose length is fixed, and of which some call keeps a part. An output that is state can
/// only pair with its own input. It changes nothing, and needs no pass before it.
SmallVector<SlidingWindow> findWindows(mlir::func::FuncOp function);

/// The position of a read, with its data-dependent indices as expressions. Nothing if one is not
/// known to count evenly, as the indices of a Gather that stands for a Slice do.
std::optional<Exprs> resolvePosition(graph::ReadOp read);

/// `slide-windows`: gives each window's next value a map of its own, and has the window's readers
/// copy only the runs that they need. A dilated convolution then takes one run for each tap.
///
///     c = concat(s, x); return conv(c, dilation 512), c[1:]
///       =>   return conv(concat(runs of s, x), dilation 1), update(s, x)
std::unique_ptr<mlir::Pass> createSlideWindowsPass();

/// `keep-rings`: lets each update write over its state, and tells the kernels of each ring where
/// its start lies. Any other reader gets a copy in plain order, so rings are right whatever the
/// passes before it have done. It must run after every pass that changes kernels.
std::unique_ptr<mlir::Pass> createKeepRingsPass();

} // namespace tencast::passes
