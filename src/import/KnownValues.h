// Evaluates a model's shape arithmetic while it is imported. Operators know nothing of this: each
// emits its usual graph ops, and those that yield a few numbers are then run on expressions.
#pragma once

#include "import/ComputedDims.h"
#include "import/Tensor.h"

namespace tencast::importer {

/// What a tensor is computed from. Each one includes those before it.
enum class Dependence : uint8_t { SmallConstants, Weights, Dimensions, Inputs };

/// The exact value of an integer, which is held sign-extended, of a boolean, or of a float.
struct Known {
  Expr numerator;
  int64_t denominator = 1; ///< Of a float. If it is no power of 2, the float was rounded from this.
};

class KnownValues {
public:
  KnownValues(const ComputedDims &computed, bool isCareful)
      : computed(computed), isCareful(isCareful) {}

  /// Whether something that only usually holds of these may be assumed. If it fails for an
  /// unbounded dimension, the JIT compiles again, carefully. Nothing could help a computed size,
  /// and a range that the user gave must work throughout.
  bool mayAssume(ArrayRef<Expr> exprs) const;

  /// A tensor equal to the given one: if its elements are known, one that reads nothing. To keep
  /// all searches shallow, call this on the results of each node in turn.
  Tensor fold(graph::Builder &builder, const Tensor &tensor);

  /// An integer or boolean tensor with these elements, in row-major order.
  Tensor materialize(graph::Builder &builder, ElementType type, ArrayRef<Expr> shape,
                     ArrayRef<Expr> elements);

  /// The elements of a small tensor, if they are all known to be integers.
  std::optional<Exprs> find(const Tensor &tensor);
  /// The same for one element.
  std::optional<Expr> find(const Tensor &tensor, int64_t offset);

  /// The first tensor, and the offset in it, from which an element of a small one is only copied.
  std::pair<Value, int64_t> findOriginal(Value tensor, int64_t offset);
  /// Records the value of an integer.
  void set(Value tensor, int64_t offset, const Expr &value);

  Dependence getDependence(Value tensor) { return getOrigin(tensor).dependence; }

  size_t getMark() const { return journal.size(); }
  void forgetSince(size_t mark);

private:
  struct Origin {
    Dependence dependence = Dependence::SmallConstants;
    int64_t opCount = 0; ///< Of its expression, as a tree. It saturates.
  };
  using Elements = SmallVector<std::optional<Known>, 2>;

  Origin getOrigin(Value tensor);
  /// Empty if the tensor is not small.
  Elements &getElements(Value tensor);
  std::optional<Known> getElement(Value tensor, int64_t offset);
  Elements evaluate(Value tensor);
  std::optional<Known> evaluateReduce(graph::ReduceOp reduce);
  /// What a block of scalar ops yields.
  std::optional<Known> evaluateBody(mlir::Block &body, ArrayRef<Expr> position,
                                    ArrayRef<Known> arguments = {});
  std::optional<Known> evaluateRead(graph::ReadOp read, ArrayRef<Expr> position,
                                    ArrayRef<Known> dynamic);

  const ComputedDims &computed;
  bool isCareful;
  llvm::DenseMap<Value, Elements> elements;
  llvm::DenseMap<Value, Origin> origins;
  SmallVector<Value> journal; ///< The tensors whose entries were made or changed, in order.
  /// What the known elements rest on, and `fold` has yet to have checked.
  Exprs assumptions;
};

/// Visits the tensors and the expressions from which an op's result is computed.
void forEachSource(Value result, llvm::function_ref<void(Value)> visitTensor,
                   llvm::function_ref<void(ArrayRef<Expr>)> visitExprs);

/// Runs the ops that give a constant tensor, and converts its elements to the type `Number`.
template <typename Number>
Expected<SmallVector<Number>> evaluateNumbers(const Tensor &tensor);

} // namespace tencast::importer
