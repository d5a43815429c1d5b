// What a compilation starts from: an ONNX model, or a dump of our own IR.
#pragma once

#include "import/onnx/Importer.h"

namespace tencast::driver {

class Context;

struct Source : onnx::Source {
  bool isDump = false;
};

/// Whether a file starts as MLIR does. No ONNX model starts so.
bool looksLikeIR(llvm::StringRef bytes);

Expected<onnx::Summary> summarize(const Source &source, const ShapeOptions &shapes);
/// A module with the function `@main`, unless it is a dump from after `bufferize`.
Expected<mlir::OwningOpRef<mlir::ModuleOp>> import(Context &context, const Source &source,
                                                   const ShapeOptions &shapes);

} // namespace tencast::driver
