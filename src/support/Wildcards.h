// Names in which a `*` stands for any text.
#pragma once

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Regex.h"

#include <optional>

namespace tencast {

/// What each `*` of the pattern stands for, if the name fits it.
inline std::optional<llvm::SmallVector<llvm::StringRef>> matchWildcards(llvm::StringRef pattern,
                                                                        llvm::StringRef name) {
  llvm::SmallVector<llvm::StringRef> matches;
  if (!pattern.contains('*'))
    return pattern == name ? std::optional(matches) : std::nullopt;
  auto literals = llvm::to_vector(llvm::split(pattern, '*'));
  llvm::Regex regex("^" + llvm::join(llvm::map_range(literals, llvm::Regex::escape), "(.*)") + "$");
  if (!regex.match(name, &matches))
    return std::nullopt;
  matches.erase(matches.begin());
  return matches;
}

} // namespace tencast
