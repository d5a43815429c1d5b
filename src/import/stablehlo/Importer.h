// Reading StableHLO programs into the graph dialect.
#pragma once

#include "import/Source.h"

namespace tencast::stablehlo {

enum class Form : uint8_t {
  None,    ///< Not StableHLO.
  Generic, ///< MLIR's generic form, which alone the functions below read.
  Foreign, ///< The pretty form, or bytecode.
};

/// `bytes` start as MLIR does.
Form findForm(llvm::StringRef bytes);

Expected<importer::Summary> summarize(const importer::Source &source, const ImportOptions &options);

/// Gives a module with the function `@main`, whose signature `graph::getSignature` reads.
Expected<mlir::OwningOpRef<mlir::ModuleOp>> importModel(mlir::MLIRContext &context,
                                                        const importer::Source &source,
                                                        const ImportOptions &options);

/// One for each name, of an input or of a constant whose resource the text leaves out.
Expected<std::vector<importer::InputType>> readInputTypes(const importer::Source &source,
                                                          llvm::ArrayRef<std::string> names);

/// Each family's title, and the names of its operations.
std::vector<std::pair<std::string, std::vector<std::string>>> listOperations();

} // namespace tencast::stablehlo
