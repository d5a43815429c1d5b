// What a compilation starts from: the bytes of a model, and the front end that reads them.
#pragma once

#include "llvm/Support/MemoryBuffer.h"

#include <memory>
#include <string>

namespace tencast {
class MappedFiles;
} // namespace tencast

namespace tencast::importer {

class Frontend;

/// The first bytes of MLIR's bytecode.
constexpr llvm::StringLiteral mlirBytecodeMagic = "ML\xefR";

struct Source {
  std::shared_ptr<llvm::MemoryBuffer> buffer; ///< Mapped or in memory. Weights are read in place.
  std::string path; ///< Empty for bytes in memory, which can then have no external data.
  /// Holds the model's file and opens its external data. If it is null, each import reads that
  /// anew.
  std::shared_ptr<MappedFiles> files = nullptr;
  /// Null until the format is known. The driver takes only a source that has one.
  const Frontend *frontend = nullptr;
  /// Which of `Frontend::listEntries` is meant. Empty for the file's default.
  std::string entry = {};

  /// Whether the file is named as MLIR is, or starts as MLIR does.
  bool looksLikeMlir() const;
  /// Whether it is a dump of our own IR, whose shapes and precision were set by an earlier import.
  bool isDump() const;
};

} // namespace tencast::importer
