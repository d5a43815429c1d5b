// Reading ONNX models into the graph dialect.
#pragma once

#include "import/Frontend.h"

namespace tencast::onnx {

using namespace importer;

const Frontend &getFrontend();

/// Fast: it touches no weight.
Expected<Summary> summarize(const Source &source, const ImportOptions &options);

/// Gives a module with the function `@main`, whose signature `graph::getSignature` reads.
Expected<mlir::OwningOpRef<mlir::ModuleOp>>
importModel(mlir::MLIRContext &context, const Source &source, const ImportOptions &options);
/// The same, but it fails unless each input and output is a plain tensor.
Expected<mlir::OwningOpRef<mlir::ModuleOp>>
importPlainModel(mlir::MLIRContext &context, const Source &source, const ImportOptions &options);

} // namespace tencast::onnx
