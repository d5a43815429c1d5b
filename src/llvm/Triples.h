// The architectures and systems that Tencast compiles for.
#pragma once

#include "support/Error.h"

#include "llvm/TargetParser/Triple.h"

namespace tencast {

/// The one spelling that the compiler uses of a triple. Fails, saying what is served, if this is
/// not.
Expected<llvm::Triple> getServedTriple(llvm::StringRef name);

/// The CPU that every machine of a served triple can stand in for, as `--cpu` names it.
llvm::StringRef getBaselineCpu(const llvm::Triple &triple);

/// In either of its instruction sets.
inline bool isArm32(const llvm::Triple &triple) { return triple.isARM() || triple.isThumb(); }

} // namespace tencast
