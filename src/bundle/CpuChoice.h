// The code by which a bundle finds out which of its variants the CPU can run.
#pragma once

#include "bundle/SymbolTable.h"

namespace llvm {
class Function;
class Module;
} // namespace llvm

namespace tencast::bundle {

/// Adds `int32_t ()`, which is not 0 if the CPU can run the variant. It asks the CPU only once,
/// since a virtual machine takes microseconds to answer. Null if there is nothing to ask.
llvm::Function *addCpuTest(llvm::Module &module, const Entry &variant);

} // namespace tencast::bundle
