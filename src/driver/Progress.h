// The mark in the IR that says how far through the pipeline it is.
#pragma once

#include "mlir/IR/Operation.h"

namespace tencast::driver {

/// The label of the last pass of the pipeline that ran on a function or a module, which lets a
/// dump be taken up again. Empty if that is not known.
llvm::StringRef getProgress(mlir::Operation *op);
/// Marks the function or module that is, or holds, `op`, and any new modules in it.
void setProgress(mlir::Operation *op, llvm::StringRef label);
/// Takes the mark from the op that `setProgress` would mark.
void clearProgress(mlir::Operation *op);

} // namespace tencast::driver
