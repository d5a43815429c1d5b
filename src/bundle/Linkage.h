// Keeps the callers of a bundle from reaching another bundle of the same name.
//
// The dynamic loader binds a name to its first definition in the process. So a bundle's functions
// are protected, which binds them within the library that holds them, and each symbol has two more
// names, between which the header chooses:
//
//   NAME.TAG     for a shared library's code. The tag is a digest of the bundle. This also serves
//                data, which cannot be protected since a program may copy it, and a caller in
//                another library.
//   NAME.extern  for a program at a fixed address, which cannot take the address of a protected
//                function in a library.
#pragma once

#include "llvm/Module.h"

namespace tencast::bundle {

/// Does that to all that `module` exports. The object's digest is not known yet, so the tag that it
/// returns is a draft.
std::string bindSymbols(llvm::Module &module, llvm::StringRef weights);
/// Puts the real tag in the place of the draft, and returns it.
std::string completeTag(native::Object &object, llvm::StringRef draft);

/// What ends the C declaration of an exported symbol.
std::string formatLabel(llvm::StringRef symbol);
/// `declarations`, with the macro that their labels need.
std::string wrapDeclarations(llvm::StringRef declarations, llvm::StringRef tag);

} // namespace tencast::bundle
