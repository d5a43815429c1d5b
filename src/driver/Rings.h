// Chooses the state that a bundle's callers may keep as rings.
#pragma once

#include "bundle/SymbolTable.h"
#include "graph/Graph.h"

namespace tencast::driver {

/// Those that some entry point slides, and all see with one shape. Each module gets the list.
Expected<std::vector<bundle::Window>> chooseRings(ArrayRef<mlir::ModuleOp> modules);

} // namespace tencast::driver
