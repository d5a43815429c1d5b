// Removing from an ONNX model's graph, subgraphs and functions what could identify the model.
#pragma once

#include "debug/reduce/Case.h"
#include "debug/reduce/OnnxGraph.h"

namespace tencast::debug {

// Each changes the `chosen` ones of some items, and returns how many items there were.

/// Descriptions, metadata, annotations, training, the names of graphs, and the functions and opsets
/// that are not used.
size_t dropMetadata(OnnxGraph &graph, IndexRange chosen);

struct Refilling {
  Fill fill = Fill::Ones;
  bool sparesIndices = false;
  bool hasChanged = false;
};
/// The tensors that are no edge's value: those in attributes, subgraphs and functions, and packed,
/// sparse and string initializers.
size_t refillInnerTensors(OnnxGraph &graph, IndexRange chosen, Refilling &refilling);

} // namespace tencast::debug
