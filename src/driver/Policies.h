// Register allocation policies: checking their files, and compiling them with this compiler.
#pragma once

#include "options/Options.h"
#include "llvm/Module.h"

namespace tencast::driver {

/// The content of the file that ships for "x86-64" or "aarch64".
llvm::StringRef getShippedPolicy(llvm::StringRef architecture);

struct CompiledPolicy {
  std::string architecture; ///< Of the code that it advises on.
  std::string library;
  std::string constants;
  std::string weights;
};

/// Compiles the content of a policy's file, to run on `host`. Its weights stay an input. Unless
/// `architecture` is empty, the policy must be for it.
Expected<CompiledPolicy> compilePolicy(llvm::StringRef content, llvm::StringRef architecture,
                                       const Target &host);

/// Gives `code`, which is for `target`, the policy that the options ask for, if they ask for one.
Error usePolicy(const Options &options, const Target &target, native::Module &code);

} // namespace tencast::driver
