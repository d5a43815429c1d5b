// Where the bytes of constants are, in a compilation and in its printed IR.
#pragma once

#include "graph/Graph.h"

namespace tencast::graph {

/// The bytes of a `graph.constant` or `graph.weight`: dense, with one byte for each boolean.
Expected<Blob> getBytes(Operation *constant);

/// Gives a weight its bytes. They are those of its `file`, if it has one.
void setBytes(WeightOp weight, const Blob &bytes);
/// Makes a weight's bytes part of what is printed, in place of the name of their file.
Error embedBytes(WeightOp weight);
/// Leaves a weight with its type alone, if printing its bytes would take over `limit` characters.
void elideBytes(WeightOp weight, int64_t limit);
/// Notes how a weight in a file starts and ends, so that `getBytes` can tell another file from it.
void sampleBytes(WeightOp weight);

} // namespace tencast::graph
