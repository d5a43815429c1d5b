// Reading printed IR back, so that a compilation can go on from it.
#pragma once

#include "driver/CompilerContext.h"
#include "driver/Source.h"
#include "support/Files.h"

namespace tencast::driver {

/// The group of resources in which MLIR's reproducers keep their pipeline.
constexpr llvm::StringLiteral reproducerResource = "mlir_reproducer";

struct Dump {
  Module module;
  std::string pipeline; ///< Empty unless it is a reproducer.
};

/// Takes any IR that verifies.
Expected<Dump> parseDump(CompilerContext &context, const importer::Source &source);

/// Takes only a whole model. Of `shapes`, a dump can still follow the ranges of dimensions.
Expected<Module> loadDump(CompilerContext &context, const importer::Source &source,
                          const ImportOptions &shapes);
Expected<importer::Summary> summarizeDump(const importer::Source &source,
                                          const ImportOptions &shapes);

/// Of a whole model, at any stage.
Signature getSignature(mlir::ModuleOp module);

} // namespace tencast::driver
