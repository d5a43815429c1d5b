// Compiling to an object that imports only what its format allows.
#pragma once

#include "llvm/Module.h"

namespace tencast::object {

/// Fails if the object would need a symbol that a bundle may not use.
Expected<native::Object> emit(native::Module code, native::Listings listings = {});
/// The same, from one module in the LLVM dialect.
Expected<native::Object> emit(mlir::ModuleOp module, const Target &target);

} // namespace tencast::object
