// The part of `schedule` that concerns forests.
#pragma once

#include "backends/cpu/schedule/Machine.h"
#include "graph/Graph.h"

namespace tencast::cpu {

/// Attaches the schedule. It may give the op crowns, and the leaves of its first rows from a second
/// op, whose tasks share out the trees.
Error scheduleForest(graph::ForestOp op, const Machine &machine);

} // namespace tencast::cpu
