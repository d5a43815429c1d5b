// Names that tell nothing of a model, in place of its own.
#pragma once

#include "debug/reduce/Case.h"

#include "llvm/ADT/MapVector.h"

#include <set>

namespace tencast::debug {

/// A name has a kind, such as `node`, and its replacement is the kind with a number.
class Renamer {
public:
  /// Takes note of a name. One that is empty or already of that form is not counted.
  void add(llvm::StringRef kind, llvm::StringRef name);
  size_t getCount() const { return replacements.size(); }

  /// Gives replacements to some of the names, which count in the order that they were added.
  void choose(Span chosen);
  /// The name's replacement, or else the name.
  std::string get(llvm::StringRef kind, llvm::StringRef name) const;

private:
  using Name = std::pair<std::string, std::string>;

  llvm::MapVector<Name, std::string, std::map<Name, unsigned>> replacements;
  std::set<std::string> taken;
};

} // namespace tencast::debug
