// What an entry's tensors stand for, where they are not plain, as a bundle's files give it.
#pragma once

#include "bundle/SymbolTable.h"
#include "support/PortForms.h"

#include "llvm/Support/JSON.h"

namespace tencast::bundle {

/// Null for a plain tensor, and for a port's further parts.
const PortForm *findForm(const Entry &entry, bool isInput, llvm::StringRef name);

/// As in `indices of strings`.
std::string formatForm(const PortForm &form, bool isInput);

/// C's initializers for an array of all strings, and for one of the keys of a list of dictionaries.
std::string formatStringsInitializer(const PortForms &forms);
std::string formatKeysInitializer(const PortForm &form, const PortForms &forms);

/// Adds `strings` to an entry's object, and `form` to each of its ports that has one.
void describeForms(const PortForms &forms, llvm::json::Object &entry);
/// Null if the entry has none.
Expected<std::shared_ptr<const PortForms>> parseForms(const llvm::json::Value &entry);

} // namespace tencast::bundle
