// Keeps the callers of a bundle from reaching another bundle of the same name.
//
// Each bundle has a tag, which is a digest of its object. The object format uses it to tell the
// bundle's symbols from the other's, and the header labels each declaration to match.
#pragma once

#include "bundle/SymbolTable.h"
#include "llvm/Module.h"

namespace tencast::bundle {

/// Binds all that `module` exports. The object's digest is not known yet, so the tag that it
/// returns is a draft.
Expected<std::string> bindSymbols(llvm::Module &module, llvm::StringRef weights);
/// Puts the real tag in the place of the draft, and returns it.
std::string completeTag(native::Object &object, llvm::StringRef draft);

/// What starts the C declaration of an exported variable.
std::string formatExtern(const SymbolTable &symbols);
/// What ends the C declaration of an exported symbol.
std::string formatLabel(llvm::StringRef symbol);
/// `declarations`, with the macro that their labels need. The object must have been emitted.
std::string wrapDeclarations(llvm::StringRef declarations, const SymbolTable &symbols);

} // namespace tencast::bundle
