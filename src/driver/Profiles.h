// Whether a calibration profile fits a model, of which options may have left only a part.
#pragma once

#include "driver/Import.h"

namespace tencast::driver {

/// The nodes of a whole model, also those that no wanted output needs.
class ModelNodes {
public:
  static Expected<ModelNodes> read(const Source &source, const ImportOptions &importOptions);

  /// Whether the model has the node that a profile's name for a layer stands for.
  bool has(llvm::StringRef layer) const;

private:
  std::set<std::string> names;
};

/// `unmatched` are the profile's names for which the imported `module` has no layer. Fails, and
/// names them, unless `importOptions` is what took those layers away.
Error checkUnmatchedLayers(llvm::ArrayRef<std::string> unmatched, mlir::ModuleOp module,
                           const Source &source, const ImportOptions &importOptions);

} // namespace tencast::driver
