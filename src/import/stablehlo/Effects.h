// Callbacks and run-time checks, as the package's Python writes them into what JAX has lowered.
//
//   @tencast.callback(operands...) -> results...
//       JAX's own custom call under another name, which says that a session will supply the
//       function `index`. With `never_returns`, that function always raises an error.
//   @tencast.check(holds, choice, values...) -> values...
//       Ends the run unless `holds`, with that one of its `messages`.
#pragma once

#include "import/stablehlo/Node.h"

namespace tencast::stablehlo {

Operators getEffectOperators();

/// Whether `op` calls Python, under JAX's name or ours.
bool isCallback(Operation *op);
/// Fails for a callback under JAX's name, which nothing could serve.
Error refuseForeignCallback(Operation *op);
bool holdsEffects(mlir::Block &block);

/// Where one side of a branch always fails, as in equinox's `error_if`, only the failure stays
/// conditional. The other side follows it, so that its values need no copy. The function must have
/// passed `checkSupported`.
void isolateFailures(mlir::func::FuncOp function);

} // namespace tencast::stablehlo
