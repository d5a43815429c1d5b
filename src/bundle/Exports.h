// What an object exports beside each entry's own function.
#pragma once

#include "backend/Backend.h"
#include "bundle/Header.h"

namespace tencast::bundle {

struct ExportOptions {
  /// The constants region. Without it, as for the JIT, only the descriptors are added.
  std::optional<llvm::StringRef> weights;
  Api api = Api::Tencast;
  backend::Listings listings;
  bool flushesDenormals = false;
};

/// Completes `code`, which has each entry's PREFIX_run, and compiles it. Sets the stack's size,
/// and the tag.
Expected<backend::Object> emitObject(backend::Module code, SymbolTable &symbols,
                                     const ExportOptions &options = {});

} // namespace tencast::bundle
