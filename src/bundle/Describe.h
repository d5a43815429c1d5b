// A symbol table as JSON. Its keys are public: docs/symbol-table.md lists them.
#pragma once

#include "bundle/SymbolTable.h"

#include "llvm/Support/JSON.h"

namespace tencast::bundle {

/// The keys that need no compilation: the version, inputs, outputs, dimensions and operators.
llvm::json::Object describeModel(llvm::ArrayRef<Entry> entries);
/// Every key but the hashes.
llvm::json::Object describe(const SymbolTable &symbols);

} // namespace tencast::bundle
