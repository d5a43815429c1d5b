// A frame with a variable of each type that LLDB has a formatter for.
#pragma once

#include "graph/Graph.h"

namespace tencast::planted {

/// Calls `stopHere` once all its variables have values.
void showVariables(Operation *op);

} // namespace tencast::planted
