// Which further maps join a kernel that works on the parts of complex values. Inlining leaves those
// apart, since each part feeds both parts of the next value.
#pragma once

#include "graph/Graph.h"

namespace tencast::passes {

/// `group` is one map, or a chain of reductions with its maps, in the order of their block. This
/// gives earlier maps that can be computed at the same points, where the group's last op stands.
/// It gives none unless the group has to do with maps that `graph/Parts.h` marks.
SmallVector<graph::MapOp> findCompanions(ArrayRef<Operation *> group,
                                         llvm::function_ref<bool(graph::MapOp)> isFree);

} // namespace tencast::passes
