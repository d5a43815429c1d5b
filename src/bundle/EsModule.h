// The JavaScript that loads and runs a bundle's WebAssembly module. docs/web.md describes it.
#pragma once

#include "bundle/SymbolTable.h"

namespace tencast::bundle {

// Every size in `symbols` is bounded.

/// NAME.mjs
std::string formatEsModule(const SymbolTable &symbols);
/// NAME.d.mts
std::string formatEsTypes(const SymbolTable &symbols);

} // namespace tencast::bundle
