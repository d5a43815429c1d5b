// The importer as a pass, for `tencast-opt` and for reproducers.
#pragma once

#include "options/ImportOptions.h"

#include <memory>

namespace mlir {
class Pass;
} // namespace mlir

namespace tencast::driver {

constexpr llvm::StringLiteral importPassName = "import";

/// `import`: replaces the module's content by the model in `file`. Its options hold the
/// dimensions, shapes and outputs of `importOptions`.
std::unique_ptr<mlir::Pass> createImportPass(llvm::StringRef file = "",
                                             const ImportOptions &importOptions = {},
                                             llvm::StringRef entry = "");

} // namespace tencast::driver
