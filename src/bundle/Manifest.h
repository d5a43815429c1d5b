// NAME.json: the symbol table, with the hashes that tie it to its code and its weights.
#pragma once

#include "bundle/SymbolTable.h"

namespace tencast::bundle {

/// By the files' names.
struct FileDigests {
  std::map<std::string, std::string> own;
  std::map<std::string, std::string> runtime; ///< The bundles in a folder share these files.
};

struct Manifest {
  SymbolTable symbols;
  std::string objectDigest;
  std::string weightsDigest;
  FileDigests files;
};

std::string formatManifest(const Manifest &manifest);
/// Refuses a newer format, and a table that does not match its own hash.
Expected<Manifest> parseManifest(llvm::StringRef text);
/// Takes a table of any version, even an edited one. Absent if `text` is none.
std::optional<FileDigests> readFileDigests(llvm::StringRef text);

} // namespace tencast::bundle
