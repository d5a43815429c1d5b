// What an object exports beside each entry's own function.
#pragma once

#include "bundle/Header.h"
#include "llvm/Module.h"

namespace tencast::bundle {

struct ExportOptions {
  /// The constants region. Without it, as for the JIT, only the descriptors are added.
  std::optional<llvm::StringRef> weights;
  Api api = Api::Tencast;
  native::Listings listings;
  bool flushesDenormals = false;
};

/// Completes `code`, which has each entry's PREFIX_run, and compiles it. Sets the stack's size,
/// and the tag.
Expected<native::Object> emitObject(native::Module code, SymbolTable &symbols,
                                    const ExportOptions &options = {});

} // namespace tencast::bundle
