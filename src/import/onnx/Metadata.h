// What a model says about itself that has no bearing on its results.
#pragma once

#include "import/onnx/Importer.h"

namespace tencast::onnx {

Expected<Metadata> readMetadata(const Source &source);
/// The bytes of an initializer that holds them raw.
Expected<std::string> readInitializer(const Source &source, llvm::StringRef name);

} // namespace tencast::onnx
