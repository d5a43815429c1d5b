// The type and the shape that a model declares for an input, before any option applies.
#pragma once

#include "import/onnx/Importer.h"

namespace tencast::onnx {

/// One for each name. Unlike `summarize`, it works on a model that would not import as it stands.
Expected<std::vector<InputType>> readInputTypes(const Source &source,
                                                llvm::ArrayRef<std::string> names);

} // namespace tencast::onnx
