// The function that puts rings back into plain order.
#pragma once

#include "bundle/Function.h"
#include "bundle/SymbolTable.h"

namespace tencast::bundle {

/// `NAME_unwrap(call)`, for a bundle that has windows. It changes nothing if the call is bad.
Error addUnwrap(llvm::Module &module, const SymbolTable &symbols);

} // namespace tencast::bundle
