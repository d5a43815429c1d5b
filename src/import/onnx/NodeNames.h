// The names by which locations know a model's nodes.
#pragma once

#include "import/onnx/Importer.h"

namespace tencast::onnx {

/// Those of the graph, of its subgraphs, and as CALLER/NODE of the functions that they call.
Expected<NodeNames> readNodeNames(const Source &source);
/// The operator of each of these nodes, as in "MatMul".
Expected<std::map<std::string, std::string>> readOperatorTypes(const Source &source);

} // namespace tencast::onnx
