// A model's variables: its resources, which VAR_HANDLE names, and its variable tensors.
//
// One that a call changes becomes an input and an output, as expr/Variables.h describes. That
// starts as zeros, and zeroing it must reset the model. So bytes that all start alike are stored
// XOR that value, which lets a window of them stay a ring. Any other variable that does not start
// as zeros gets a flag beside it, which says that it has been assigned.
#pragma once

#include "import/Function.h"
#include "import/tflite/Model.h"

namespace tencast::tflite {

class Scope;

struct Variable {
  std::string name;
  const TensorInfo *tensor = nullptr; ///< Gives its type and shape. Null if nothing uses it.
  std::optional<int64_t> mask = 0;    ///< What it is stored XOR. Absent if it has a flag.
  bool isEverAssigned = false;        ///< By any signature, once it has been initialised.
  bool isUsed = false;                ///< By the signature that is imported, as for the next.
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
