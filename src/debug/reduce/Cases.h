// Reading a model's file as a `Case` for the reducer.
#pragma once

#include "debug/reduce/Case.h"
#include "import/onnx/Importer.h"

namespace tencast::debug {

/// A model of any other format is reduced as a dump of its graph.
inline bool hasOwnCase(const importer::Source &source) {
  return source.isDump() || source.frontend == &onnx::getFrontend();
}

/// Each makes up the inputs that `given` lacks.
Case::Result readOnnxCase(const importer::Source &source, const ImportOptions &importOptions,
                          std::vector<NamedTensor> given);
/// A graph, a program or generated code. A reproducer keeps its pipeline, and gets no weights
/// that it did not hold, unless the test `needsWeights`.
Case::Result readIRCase(const importer::Source &source, const ImportOptions &importOptions,
                        std::vector<NamedTensor> given, bool needsWeights);

} // namespace tencast::debug
