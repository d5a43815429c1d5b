// A symbol table for people: what `tencast inspect` prints.
#pragma once

#include "bundle/SymbolTable.h"

namespace tencast::bundle {

/// The part that needs no compilation.
std::string formatModelReport(llvm::ArrayRef<Entry> entries);
std::string formatReport(const SymbolTable &symbols);

} // namespace tencast::bundle
