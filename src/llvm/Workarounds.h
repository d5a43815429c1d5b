// Rewrites the code that LLVM's back ends are known to get wrong.
#pragma once

namespace llvm {
class Module;
} // namespace llvm

namespace tencast::native {

/// Runs last, since an optimisation might undo it.
void avoidBackEndFaults(llvm::Module &module);

} // namespace tencast::native
