// Removing from IR what could identify its model: metadata, paths and the values of weights.
#pragma once

#include "debug/reduce/Case.h"
#include "graph/Graph.h"

namespace tencast::debug {

/// The kinds of metadata are the files and lines in locations; the messages of checks, which may
/// quote those; and the name of the model's file in symbols.
constexpr size_t metadataKinds = 3;
/// Drops the `chosen` kinds of metadata. Says whether there were any.
bool dropMetadata(mlir::ModuleOp module, IndexRange chosen);
/// Gives each weight that is in a file the path of a file that does not exist. Says whether there
/// were any.
bool dropWeightPaths(mlir::ModuleOp module);

bool isStored(Operation *op);
/// Replaces a weight or a constant.
void setStoredValue(Operation *op, const HostTensor &value);

/// The weights, the constants, and the floats that stand in the bodies of maps.
SmallVector<Operation *> getDataOps(mlir::ModuleOp module);
/// Replaces the `chosen` ones, which count from `first`, where `fill` applies. Says whether any
/// was.
Expected<bool> refillDataOps(mlir::ModuleOp module, IndexRange chosen, size_t first, Fill fill);

} // namespace tencast::debug
