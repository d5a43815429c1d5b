// The operators that hold graphs, or whose values are not all tensors.
#pragma once

#include "import/onnx/Node.h"
#include "import/onnx/Sequence.h"

namespace tencast::onnx {

/// The keys of a sequence of maps that all have the same ones, as ZipMap gives.
struct MapKeys {
  Ints values; ///< For strings, their indices in the model's table.
  bool areStrings = false;
};

/// A tensor, a sequence, or neither: an operand that was left out, or an optional with no element.
/// An optional with an element is that element.
struct Item {
  Tensor tensor;
  std::optional<Sequence> sequence;
  bool holdsStrings = false;   ///< Whether the tensor's elements are indices of strings.
  std::optional<MapKeys> keys; ///< If the tensor's rows are maps: the key of each column.
  Tensor mapKeys;              ///< If the tensor is the values of one map: its keys, ascending.
  bool hasStringKeys = false;  ///< Whether those are indices of strings.
  /// Of an optional of which only a run can tell whether it has an element: one bool. If that is
  /// false, the tensors mean nothing.
  Tensor isPresent;

  bool holdsMaps() const { return keys || mapKeys; }
  explicit operator bool() const { return tensor || sequence; }
};

using Items = SmallVector<Item, 2>;

/// One bool: whether an optional has an element.
inline Tensor getPresence(TensorBuilder &e, const Item &optional) {
  return optional.isPresent ? optional.isPresent : e.fill({}, ElementType::Bool, bool(optional));
}

inline Items toItems(ArrayRef<Tensor> tensors) {
  return llvm::map_to_vector<2>(tensors, [](const Tensor &tensor) { return Item{tensor}; });
}

struct FlowNode {
  Node &node; ///< Its inputs are the tensors among `inputs`, and null for the others.
  ArrayRef<Item> inputs;
  /// Whether anything reads this output of the node.
  llvm::function_ref<bool(size_t)> isUsed;
  /// Emits a graph on these arguments, at the insertion point. The outputs that are not wanted are
  /// left empty. It fails with a Blocked.
  llvm::function_ref<Expected<Items>(const proto::GraphProto &, ArrayRef<Item>,
                                     llvm::function_ref<bool(size_t)> isWanted)>
      importOutputs;
  /// The same for some of a graph's values, which must not depend on its inputs.
  llvm::function_ref<Expected<Items>(const proto::GraphProto &, ArrayRef<StringRef>)> importValues;
  /// For an If: the one value of its condition with which the model can go on.
  std::optional<bool> viableCondition;

  Expected<Sequence> getSequence(size_t i) const {
    if (i >= inputs.size() || !inputs[i].sequence)
      return makeError("input {0} must be a sequence", i);
    return *inputs[i].sequence;
  }
};

/// The error for an If whose branches give an output different ranks, if only a run can tell which
/// is taken.
class RanksDiffer : public llvm::ErrorInfo<RanksDiffer, llvm::StringError> {
public:
  explicit RanksDiffer(const llvm::Twine &problem)
      : ErrorInfo(problem, llvm::inconvertibleErrorCode()) {}
  static inline char ID = 0; // NOLINT(readability-identifier-naming): LLVM looks for this name.
};

struct FlowOperator {
  StringRef name;
  Expected<Items> (*lower)(FlowNode &);
  bool takesMaps = false;
};

using FlowOperators = std::vector<FlowOperator>;

FlowOperators getBranchOperators();
FlowOperators getFlexAttentionOperators();
FlowOperators getLoopOperators();
FlowOperators getMapOperators();
FlowOperators getSequenceOperators();

std::optional<FlowOperator> findFlowOperator(StringRef name);

} // namespace tencast::onnx
