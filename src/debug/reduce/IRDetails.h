// What IR tells of the model that it came from.
#pragma once

#include "debug/reduce/Renamer.h"
#include "graph/Graph.h"

namespace tencast::debug {

/// Takes files and lines out of the locations. Says whether there were any.
bool dropFileLocations(mlir::ModuleOp module);

/// Notes the names of nodes, ports, weights and their files, dimensions and symbols, and the
/// messages of checks.
Renamer listNames(mlir::ModuleOp module);
void replaceNames(mlir::ModuleOp module, const Renamer &names);

bool isStored(Operation *op);
/// Replaces a weight or a constant.
void setStoredValue(Operation *op, const HostTensor &value);

/// The weights, the constants, and the floats that stand in the bodies of maps.
SmallVector<Operation *> getDataOps(mlir::ModuleOp module);
/// Replaces the `chosen` ones, which count from `first`, where `fill` applies. Says whether any
/// was.
Expected<bool> refillDataOps(mlir::ModuleOp module, Span chosen, size_t first, Fill fill);

} // namespace tencast::debug
