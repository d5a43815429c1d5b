// Register allocation policies: checking their files, and compiling them with this compiler.
#pragma once

#include "llvm/Target.h"
#include "llvm/regalloc/Policy.h"

#include <memory>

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

/// A policy for this process, to compile code for `target`. Empty `content` is the shipped one.
Expected<std::shared_ptr<const regalloc::Policy>> loadPolicy(llvm::StringRef content,
                                                             const Target &target);

} // namespace tencast::driver
