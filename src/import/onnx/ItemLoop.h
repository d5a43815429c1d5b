// A loop whose carried values may be sequences.
#pragma once

#include "import/onnx/FlowNode.h"

namespace tencast::onnx {

/// `Iteration`, where a carried value may be a sequence.
struct ItemIteration {
  Items carried;
  Tensors slices;
  Tensor condition;
};

/// `TensorBuilder::loop`, where a carried value may be a sequence. Like that, it assumes the
/// simplest form for each, and starts again when the body shows it wrong.
class ItemLoop {
public:
  using Body = llvm::function_ref<Expected<ItemIteration>(const Expr &counter, ArrayRef<Item>)>;

  ItemLoop(Node &node, ArrayRef<Item> initial)
      : node(node), initial(initial), forms(initial.size()) {}

  /// Says that the body never reads this sequence, and only appends one tensor to it.
  void setAppendedOnly(size_t index) { forms[index].isStacked = bool(initial[index].sequence); }

  Expected<Items> build(const Expr &limit, const Tensor &condition, Body body);

  /// Whether `build` failed because no one form holds a carried value throughout.
  bool lacksForm() const { return isFormless; }

private:
  Error blameForms(Error error);

  /// How a sequence is carried.
  struct Form {
    bool isStacked = false;             ///< Not at all: what is appended becomes a slice.
    std::optional<SequenceShape> shape; ///< Absent while it has always been empty.
  };

  void remember(LoopNotes &notes) const;
  void recall(const LoopNotes &notes);
  Tensors flatten(ArrayRef<Item> items);
  Items takeItems(ArrayRef<Tensor> &tensors);
  /// Widens the form to what `next` needs.
  Error review(Form &form, const Sequence &next);
  Expected<Iteration> iterate(const Expr &counter, ArrayRef<Tensor> current, Body body);
  /// For a loop that only fills empty sequences, with tensors whose extents differ. To carry those
  /// would copy them all in each iteration. So a first loop finds the largest extents, for which it
  /// mostly computes nothing else, and a second one stacks the tensors in boxes of that size.
  Expected<Items> measureAndStack(const Expr &limit, const Tensor &condition, Body body);
  Expected<Items> collect(ArrayRef<Tensor> results);

  Node &node;
  ArrayRef<Item> initial;
  SmallVector<Form> forms;
  size_t outerDims = 0;
  bool isStale = false;
  bool isFormless = false;
};

} // namespace tencast::onnx
