// The inputs, outputs and free dimensions of one signature, with the user's options applied.
#pragma once

#include "import/Ports.h"
#include "import/tflite/Variables.h"

namespace tencast::tflite {

struct Declarations {
  /// `--output` may also name any tensor of the subgraph.
  static Expected<Declarations> read(const Model &model, const ImportOptions &options);

  /// The sizes that the file gives the free dimensions, where they are more than a placeholder.
  /// There are none once the options have set one of them.
  std::map<std::string, int64_t> getDefaultDims() const;
  PortQuantization getQuantization() const;

  const Entry *entry = nullptr;
  const Subgraph *subgraph = nullptr;
  Ports ports; ///< Its signature ends with the variables.
  Variables variables;
  TensorIndices outputs; ///< Those that are kept.
};

} // namespace tencast::tflite
