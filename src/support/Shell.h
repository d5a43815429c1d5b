// Text for commands that a user is to paste.
#pragma once

#include "llvm/ADT/StringExtras.h"

namespace tencast {

/// One word for a POSIX shell, quoted only if it must be.
inline std::string quoteForShell(llvm::StringRef word) {
  auto isPlain = [](char c) { return llvm::isAlnum(c) || llvm::StringRef("_.:/-=,+").contains(c); };
  if (!word.empty() && llvm::all_of(word, isPlain))
    return word.str();
  return "'" + llvm::join(llvm::split(word, '\''), R"('\'')") + "'";
}

} // namespace tencast
