// WebAssembly's objects, and the module that takes a shared library's place.
#pragma once

#include "object/ObjectFormat.h"

namespace tencast::object::wasm {

const ObjectFormat &getFormat();

/// The name of an export that only the module of the bundle with this tag has.
std::string getMark(llvm::StringRef tag);

} // namespace tencast::object::wasm
