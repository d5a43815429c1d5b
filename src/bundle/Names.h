// Turning any name into something that C, or a shell, accepts.
#pragma once

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/ADT/StringSet.h"

#include <string>

namespace tencast::bundle {

/// The identifier that prefixes a bundle's files and symbols, from what the user calls it.
std::string getBundleName(llvm::StringRef name, bool isForGlow = false);

/// What stands for an entry point, a CPU, a tensor or a dimension inside an identifier.
std::string getNamePiece(llvm::StringRef name);

/// Whether C or C++ keeps `name` from being that of a function of a bundle's.
bool isReservedWord(llvm::StringRef name);

/// The identifiers of one scope.
class Identifiers {
public:
  /// Gives `stem`, or else the first of `stem_2`, `stem_3` and so on that is new with each ending.
  std::string add(const llvm::Twine &stem, llvm::ArrayRef<llvm::StringRef> endings = {""});

private:
  llvm::StringSet<> taken;
};

/// Printable ASCII that can neither end a comment, nor open one, nor splice lines.
std::string escapeComment(llvm::StringRef text);
/// A string literal of printable ASCII.
std::string quote(llvm::StringRef text);

/// `--dim NAME=VALUE` for a message, ready to paste into a shell.
std::string formatDimFlag(llvm::StringRef name, llvm::StringRef value);

} // namespace tencast::bundle
