// Tells StableHLO's forms apart, and has jaxlib rewrite those that only its dialects can parse.
#pragma once

#include "support/Error.h"

#include "llvm/Support/MemoryBuffer.h"

namespace tencast::stablehlo {

enum class Form : uint8_t {
  None,    ///< Not StableHLO.
  Generic, ///< MLIR's generic form, which alone the importer reads.
  Foreign, ///< The pretty form, or bytecode.
};

/// `bytes` start as MLIR does.
Form findForm(llvm::StringRef bytes);

extern const llvm::StringRef converterScript;

Expected<std::unique_ptr<llvm::MemoryBuffer>> convertToGenericForm(llvm::StringRef program);

} // namespace tencast::stablehlo
