// Removes from a StableHLO function what nothing needs, before it is lowered.
#pragma once

#include "import/stablehlo/Program.h"

namespace tencast::stablehlo {

/// Erases the ops, the results of branches and the values of loops that neither a result, nor an
/// effect, nor one of `kept` needs. As under XLA, a check without effects goes with its result.
///
/// It also erases every token. They only order effects, and ops run in the order of the text.
void removeDeadCode(mlir::func::FuncOp function, ValueRange kept);

/// Puts a copy of `op` in its place that has only these results. The others must be unused.
Operation *keepResults(Operation *op, ValueRange kept);

/// Whether `op` is a `case` or an `if` whose regions each give one value for each result.
bool isWellFormedBranch(Operation *op);

} // namespace tencast::stablehlo
