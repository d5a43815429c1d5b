// The JIT's last steps after the passes: computing the weights, generating code and linking it.
#pragma once

#include "bundle/Bundle.h"

namespace tencast::session {

/// What `bundle::Loaded::create` takes, beside the symbol table.
struct Materialized {
  Pages constants;
  std::string library;
};

struct MaterializeOptions {
  /// Whether a second thread may compute the weights while this one generates the code.
  bool mayOverlap = false;
  /// Told the name of each stage as it starts. May be empty.
  std::function<void(llvm::StringRef stage)> progress;
  /// Called with the finished weights, on the thread that computed them. May be empty.
  std::function<void(llvm::StringRef weights)> onWeights;
};

/// Consumes `parts.code`.
Expected<Materialized> materialize(bundle::Parts &parts, const MaterializeOptions &options = {});

} // namespace tencast::session
