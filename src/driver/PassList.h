// Passes in order, and the mark in the IR that says how far through them it is.
#pragma once

#include "mlir/Pass/Pass.h"

namespace tencast::driver {

struct PassList {
  struct Item {
    std::string label; ///< The pass's name, and from its second use on a count: `simplify#2`.
    std::unique_ptr<mlir::Pass> pass;
  };

  void add(std::unique_ptr<mlir::Pass> pass);
  /// Drops the passes up to the one called `label`, and that one. False if there is none.
  bool skipThrough(llvm::StringRef label);

  std::vector<Item> items;
};

/// The label of the last pass of the pipeline that ran on a function or a module, which lets a
/// dump be taken up again. Empty if that is not known.
llvm::StringRef getProgress(mlir::Operation *op);
/// Marks the function or module that is, or holds, `op`, and any new modules in it.
void setProgress(mlir::Operation *op, llvm::StringRef label);
/// Takes the mark from the op that `setProgress` would mark.
void clearProgress(mlir::Operation *op);

} // namespace tencast::driver
