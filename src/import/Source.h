// What every importer takes, and what it can say of a model.
#pragma once

#include "options/ImportOptions.h"

#include "llvm/Support/MemoryBuffer.h"

#include <set>

namespace mlir {
class MLIRContext;
class ModuleOp;
template <typename OpTy>
class OwningOpRef;
} // namespace mlir

namespace tencast {
class MappedFiles;
} // namespace tencast

namespace tencast::importer {

/// The bytes of a model, mapped or in memory. Weights are read from them in place.
struct Source {
  std::shared_ptr<llvm::MemoryBuffer> buffer;
  std::string path; ///< Empty for bytes in memory, which can then have no external data.
  /// Holds the model's file and opens its external data. If it is null, each import reads that
  /// anew.
  std::shared_ptr<MappedFiles> files = nullptr;
};

/// What a model says of itself, before any operator is looked at.
struct Summary {
  /// As declared, with `options` applied. An output's undeclared extent is named OUTPUT:AXIS.
  Signature signature;
  std::map<std::string, int64_t> operators;
  /// The inputs that declare no rank. Their shapes in `signature` are empty, and stand for nothing.
  std::vector<std::string> unranked;
  /// The inputs that have an initializer, and so need no feed.
  std::vector<Placeholder> overridable;
  std::vector<std::string> externalFiles; ///< The paths of its external data, each once.
};

struct InputType {
  ElementType element;
  /// Absent if even the rank is not declared. A free extent is negative.
  std::optional<llvm::SmallVector<int64_t>> shape;
};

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
