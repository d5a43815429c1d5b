// The failures of an import that say what must be fixed for it to succeed.
#pragma once

#include "support/Error.h"

#include <set>
#include <string>
#include <vector>

namespace tencast::importer {

/// The failure of an import that could succeed if the free dimensions were fixed.
class NeedsFixedDims : public llvm::ErrorInfo<NeedsFixedDims, llvm::StringError> {
public:
  explicit NeedsFixedDims(const llvm::Twine &message, std::set<std::string> dims = {})
      : ErrorInfo(message, llvm::inconvertibleErrorCode()), dims(std::move(dims)) {}
  static inline char ID = 0; // NOLINT(readability-identifier-naming): LLVM looks for this name.

  std::set<std::string> dims; ///< Those to fix first. Empty if it may be any.
};

/// The same, if the values of some small inputs were.
class NeedsInputValues : public llvm::ErrorInfo<NeedsInputValues, NeedsFixedDims> {
public:
  NeedsInputValues(const llvm::Twine &message, std::vector<std::string> inputs)
      : ErrorInfo(message), inputs(std::move(inputs)) {}
  static inline char ID = 0; // NOLINT(readability-identifier-naming): LLVM looks for this name.

  std::vector<std::string> inputs;
};

} // namespace tencast::importer
