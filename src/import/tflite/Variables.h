// A model's variables: its resources, which VAR_HANDLE names, and its variable tensors.
//
// One that a call changes becomes an input and an output, as expr/Variables.h describes. That
// starts as zeros. So a variable with another initial value gets a flag beside it, which says that
// it has been assigned, and zeroing all state still resets the model.
#pragma once

#include "import/Function.h"
#include "import/tflite/Model.h"

namespace tencast::tflite {

class Scope;

struct Variable {
  std::string name;
  const TensorInfo *tensor = nullptr; ///< Gives its type and shape. Null if nothing uses it.
  bool startsAsZeros = true;
  bool isEverAssigned = false; ///< By any signature, once it has been initialised.
  bool isUsed = false;         ///< By the signature that is imported, as for the next.
  bool isAssigned = false;
};

/// What the file says of them, without any IR. A handle is an int32 that indexes the list.
class Variables {
public:
  static Expected<Variables> find(const Model &model, const Subgraph &entry);

  /// Of a VAR_HANDLE, and of a variable tensor.
  std::optional<size_t> getIndex(const OperatorInfo &handle) const;
  std::optional<size_t> getIndex(const TensorInfo &tensor) const;

  /// Appends the inputs and the outputs.
  void declare(Signature &signature) const;
  /// Gives the scope the values with which a call starts.
  Error load(Scope &scope, const Function &function) const;
  /// Appends the outputs, from the scope's last values.
  void store(Scope &scope, Function &function) const;

  std::vector<Variable> list;

private:
  class Finder;

  std::map<std::string, size_t> resources;
  llvm::DenseMap<const TensorInfo *, size_t> tensors;
  SmallVector<const Subgraph *> initializers;
};

} // namespace tencast::tflite
