// ELF, the object format of Linux, of Android, and of targets with no operating system.
#pragma once

#include "object/ObjectFormat.h"

namespace tencast::object::elf {

const ObjectFormat &getFormat();

// For the loader, since this machine's format is ELF.

/// Links one object into a shared library, with any further `arguments` for LLD.
Expected<std::string> linkWith(llvm::StringRef object, llvm::ArrayRef<std::string> arguments);

/// LLD exits when an object's tables are malformed, and dlopen faults on a truncated library, so
/// both are read here first. `expectedType` is as in `ET_DYN`.
Error checkWellFormed(llvm::StringRef bytes, unsigned expectedType);

} // namespace tencast::object::elf
