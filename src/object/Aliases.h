// Further names for a bundle's symbols, by which a caller tells it from another of the same name.
#pragma once

#include "llvm/IR/Module.h"

#include <vector>

namespace tencast::object {

inline std::vector<llvm::GlobalValue *> findExports(llvm::Module &module) {
  std::vector<llvm::GlobalValue *> exported;
  for (llvm::GlobalValue &value : module.global_values())
    if (value.hasExternalLinkage() && !value.isDeclaration())
      exported.push_back(&value);
  return exported;
}

/// Gives each symbol that `module` exports the alias NAME.ENDING for each of `endings`, and returns
/// those symbols.
inline std::vector<llvm::GlobalValue *> aliasExports(llvm::Module &module,
                                                     llvm::ArrayRef<llvm::StringRef> endings) {
  std::vector<llvm::GlobalValue *> exported = findExports(module);
  for (llvm::GlobalValue *value : exported)
    for (llvm::StringRef ending : endings)
      llvm::GlobalAlias::create(llvm::GlobalValue::ExternalLinkage, value->getName() + "." + ending,
                                value->getAliaseeObject());
  return exported;
}

} // namespace tencast::object
