// LLVM's work as a pass, so that a reproducer can replay it.
#pragma once

#include "options/Options.h"
#include "llvm/Module.h"

namespace tencast::driver {

/// `emit-object`: compiles a module of the LLVM dialect, with the register allocation that
/// `options` ask for, and drops the object.
std::unique_ptr<mlir::Pass> createEmitObjectPass(const Target &target, const Options &options = {});

} // namespace tencast::driver
