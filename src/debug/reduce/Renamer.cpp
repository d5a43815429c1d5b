// Numbers the names of each kind.
#include "debug/reduce/Renamer.h"

#include "llvm/ADT/StringExtras.h"

namespace tencast::debug {

void Renamer::add(llvm::StringRef kind, llvm::StringRef name) {
  if (name.starts_with(kind) && llvm::all_of(name.substr(kind.size()), llvm::isDigit))
    taken.insert(name.str());
  else if (!name.empty())
    replacements.try_emplace({kind.str(), name.str()}, name.str());
}

void Renamer::choose(Span chosen) {
  std::map<std::string, int64_t> counts;
  for (auto [position, entry] : llvm::enumerate(replacements)) {
    const std::string &kind = entry.first.first;
    if (chosen.contains(position))
      do
        entry.second = kind + std::to_string(counts[kind]++);
      while (taken.contains(entry.second));
  }
}

std::string Renamer::get(llvm::StringRef kind, llvm::StringRef name) const {
  const auto *found = replacements.find({kind.str(), name.str()});
  return found == replacements.end() ? name.str() : found->second;
}

} // namespace tencast::debug
