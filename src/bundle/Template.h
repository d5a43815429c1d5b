// Filling in the texts that Runtime.h lists.
#pragma once

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"

namespace tencast::bundle {

/// Replaces each `@KEY@`.
inline std::string fillTemplate(llvm::StringRef form, const llvm::StringMap<std::string> &values) {
  std::string text;
  bool isKey = false;
  for (llvm::StringRef piece : llvm::split(form, '@'))
    text += std::exchange(isKey, !isKey) ? llvm::StringRef(values.at(piece)) : piece;
  return text;
}

} // namespace tencast::bundle
