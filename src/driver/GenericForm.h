// Has jaxlib rewrite the forms of StableHLO that only its dialects can parse.
#pragma once

#include "support/Error.h"

#include "llvm/Support/MemoryBuffer.h"

namespace tencast::driver {

extern const llvm::StringRef converterScript;

/// The interpreter to use unless TENCAST_PYTHON names one. At first it is `python3`. Not
/// thread-safe.
void setPython(std::string path);

Expected<std::unique_ptr<llvm::MemoryBuffer>> convertToGenericForm(llvm::StringRef program);

} // namespace tencast::driver
