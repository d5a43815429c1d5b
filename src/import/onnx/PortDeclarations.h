// Declares tensors in place of the inputs and outputs that are strings, maps, sequences or
// optionals.
#pragma once

#include "import/onnx/FlowNode.h"
#include "support/PortForms.h"

namespace tencast::onnx {

/// A model whose declarations are all of plain tensors, as far as their types are supported.
struct LoweredModel {
  /// The feeds that `options.ranks` lists decide which tensors stand for a sequence or an optional.
  static Expected<LoweredModel> parse(const Source &source, const ImportOptions &options);

  const proto::GraphProto &getGraph() const;

  Model model;
  ImportOptions options; ///< In terms of those tensors.
  /// An output has none yet if it declares no type, or if only an import can find its keys. Its
  /// parts are not declared.
  PortForms forms;
  /// The inputs for which no tensor stands: optionals with no element, and empty sequences.
  llvm::StringMap<Item> emptyInputs;
};

} // namespace tencast::onnx
