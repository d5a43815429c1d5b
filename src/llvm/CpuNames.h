// What `--cpu` takes: a CPU or an architecture, and then features, as in "armv8.2-a+dotprod".
#pragma once

#include "llvm/Target.h"

#include "llvm/TargetParser/Triple.h"

namespace tencast {

/// LLVM's name for the CPU, with no features. That of an architecture is the generic one.
llvm::StringRef getProcessor(const llvm::Triple &triple, llvm::StringRef cpu);
llvm::StringRef getProcessor(const Target &target);

/// LLVM's "+a,-b" list of what `cpu` and the triple's calling convention change in the processor.
/// For 32-bit Arm, this also puts the CPU's architecture into the triple, where LLVM looks for it.
/// `isFeature` tells whether the triple's back end has a feature of some name.
Expected<std::string> parseFeatures(llvm::Triple &triple, llvm::StringRef cpu,
                                    llvm::function_ref<bool(llvm::StringRef)> isFeature);

} // namespace tencast
