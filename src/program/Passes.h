// The passes that make and place buffers.
#pragma once

#include "llvm/ADT/StringRef.h"

#include <memory>

namespace mlir {
class Pass;
} // namespace mlir

namespace tencast::program {

/// The two modules that `bufferize` leaves.
constexpr llvm::StringLiteral modelModule = "model";
constexpr llvm::StringLiteral weightsModule = "weights";

/// `bufferize`: turns a module's function of kernels into two programs, each in a module of its
/// own. `@weights` runs once, in the compiler, and fills the constants region. `@model` is the
/// bundle, with the entry point `name`. Equal kernels are kept once. The parts of a concatenation
/// or an update become views of it, and slices and reshapes views of their sources.
std::unique_ptr<mlir::Pass> createBufferizePass(llvm::StringRef name);

/// `remove-copies`: on a program's module, puts the source and the target of a copy in one memory,
/// if they never hold different values that are both needed. So loops, branches, updates, scatters
/// and state work in place. Where a loop's copy must stay, its buffers take turns instead.
///
///     move %a to %b; call @patch out view %b   =>   call @patch out view %a
std::unique_ptr<mlir::Pass> createRemoveCopiesPass();

/// `order-kernels`: moves calls, where that lowers the peak of live bytes.
///
///     a = grow(x); b = grow(x); shrink(a); shrink(b)   =>   a = grow(x); shrink(a); b = ...
std::unique_ptr<mlir::Pass> createOrderKernelsPass();

/// `work-in-place`: on a program's module, lets a call write over a buffer that it is the last to
/// need, if its kernel declares that it can.
///
///     %b = activation; call @relu in %a out %b   =>   %b = view %a[0]; call @relu in %a out %b
std::unique_ptr<mlir::Pass> createWorkInPlacePass();

/// `plan-memory`: gives each call the scratch that its kernel declares, and each activation its
/// lifetime, and its offset if every size has a bound. Where that lowers the peak, an activation
/// lies in an output that is written later. Without `reuse`, all live from the first step to the
/// last.
std::unique_ptr<mlir::Pass> createPlanMemoryPass(bool reuse = true);

} // namespace tencast::program
