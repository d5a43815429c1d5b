// The inputs and outputs of a model that declares all their types and ranks.
#pragma once

#include "import/Frontend.h"
#include "import/Tensor.h"

namespace tencast::importer {

struct Ports {
  /// Applies `--dim`, `--shape`, `--const` and `--output`. Each extent of an input is a constant or
  /// one dimension. `mayBeComputed` tells the names of dimensions that only an import could check.
  static Expected<Ports> select(std::vector<Placeholder> inputs, ArrayRef<Placeholder> outputs,
                                const ImportOptions &options,
                                llvm::function_ref<bool(StringRef)> mayBeComputed);

  Expected<InputType> getInputType(StringRef name) const;

  Signature signature; ///< Without the inputs that are constants, or the outputs that are dropped.
  std::vector<Placeholder> inputs; ///< All of them.
  SmallVector<size_t> keptOutputs;
};

} // namespace tencast::importer
