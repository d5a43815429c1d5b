// What a model says about itself that has no bearing on its results.
#pragma once

#include "import/onnx/Importer.h"

namespace tencast::onnx {

struct Metadata {
  std::string producerName;
  std::string graphName;
  std::string domain;
  std::string description;
  std::string graphDescription;
  int64_t version = 0;
  std::map<std::string, std::string> properties;
};

Expected<Metadata> readMetadata(const Source &source);
/// The bytes of an initializer that holds them raw.
Expected<std::string> readInitializer(const Source &source, llvm::StringRef name);

} // namespace tencast::onnx
