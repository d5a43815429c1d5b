// What a compilation starts from: an ONNX model, a StableHLO program, or a dump of our own IR.
#pragma once

#include "import/Source.h"

namespace tencast::driver {

class CompilerContext;

struct Source : importer::Source {
  enum Format : uint8_t { Onnx, StableHlo, Dump } format = Onnx;

  bool isDump() const { return format == Dump; }
};

/// Whether a file starts as MLIR does. No ONNX model starts so.
bool looksLikeIR(llvm::StringRef bytes);

Expected<importer::Summary> summarize(const Source &source, const ImportOptions &shapes);
/// Unlike `summarize`, it works on a model that would not import as it stands. Not for a dump.
Expected<std::vector<importer::InputType>> readInputTypes(const Source &source,
                                                          llvm::ArrayRef<std::string> names);
/// The importer alone. Not for a dump.
Expected<mlir::OwningOpRef<mlir::ModuleOp>>
importModel(mlir::MLIRContext &context, const Source &source, const ImportOptions &shapes);
/// The imported graph, printed.
Expected<Source> toDump(const Source &source, const ImportOptions &shapes);
/// A module with the function `@main`, unless it is a dump from after `bufferize`.
Expected<mlir::OwningOpRef<mlir::ModuleOp>> import(CompilerContext &context, const Source &source,
                                                   const ImportOptions &shapes);

} // namespace tencast::driver
