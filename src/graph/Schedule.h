// Where an op keeps its schedule: a back end's choice of how to compute it.
#pragma once

#include "graph/Graph.h"

namespace tencast::graph {

/// The attribute's type belongs to the back end. It never changes what the op means.
constexpr llvm::StringLiteral scheduleAttribute = "schedule";

inline bool hasSchedule(Operation *op) { return op->hasAttr(scheduleAttribute); }

} // namespace tencast::graph
