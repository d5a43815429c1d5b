// Reading printed IR back, so that a compilation can go on from it.
#pragma once

#include "driver/CompilerContext.h"
#include "driver/Import.h"
#include "support/Files.h"

namespace tencast::driver {

/// The group of resources in which MLIR's reproducers keep their pipeline.
constexpr llvm::StringLiteral reproducerResource = "mlir_reproducer";

struct Dump {
  Module module;
  std::string pipeline; ///< Empty unless it is a reproducer.
};

/// Takes any IR that verifies. The context must know our dialects.
Expected<Dump> parseDump(mlir::MLIRContext &context, const Source &source);

/// Takes only a whole model. Of the options, a dump can still follow the ranges of dimensions.
/// Its import has no function `@main` if it is from after `bufferize`.
const importer::Frontend &getDumpFrontend();

/// The graph that a model's front end gives, printed.
Expected<Source> toDump(const Source &source, const ImportOptions &importOptions);

/// Of a whole model, at any stage.
Signature getSignature(mlir::ModuleOp module);

} // namespace tencast::driver
