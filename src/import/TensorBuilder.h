// The operations on typed tensors from which operators are built. Those that can fail check their
// operands; the others trust them, as graph::Builder does.
#pragma once

#include "import/Context.h"
#include "import/Needs.h"
#include "import/Scalar.h"

namespace tencast::importer {

enum class Reduction : uint8_t { Sum, Product, Max, Min };

/// The error for what cannot be compiled while a dimension is free.
Error needsFixedDims(const llvm::Twine &what, std::set<std::string> dims = {});

/// The error for shapes that an operator cannot take.
class ShapeMismatch : public llvm::ErrorInfo<ShapeMismatch, llvm::StringError> {
public:
  explicit ShapeMismatch(const llvm::Twine &problem)
      : ErrorInfo(problem, llvm::inconvertibleErrorCode()) {}
  static inline char ID = 0; // NOLINT(readability-identifier-naming): LLVM looks for this name.
};

/// `first, first + 1, ..., end - 1`.
inline Ints getAxisRange(int64_t first, int64_t end) {
  return llvm::to_vector(llvm::seq(first, std::max(first, end)));
}

/// `exprs` with one of them replaced.
inline Exprs replace(ArrayRef<Expr> exprs, int64_t axis, const Expr &replacement) {
  Exprs result(exprs);
  result[axis] = replacement;
  return result;
}

/// The lists, one after the other.
Exprs join(std::initializer_list<ArrayRef<Expr>> lists);

/// What one pass through a loop's body gives.
struct Iteration {
  Tensors carried;  ///< Their types and ranks stay as they were; their extents may change.
  Tensors slices;   ///< To be stacked along a new first axis.
  Tensor condition; ///< One bool: whether to go on. Null if the loop has no condition.
};

class TensorBuilder {
public:
  /// Checks at run time name the node, which is of the operator `type`, in their messages.
  TensorBuilder(Context &context, StringRef type, StringRef name)
      : context(context), builder(context.builder), known(context.known), name(name),
        subject(llvm::formatv("{0} node '{1}'", type, name)) {}

  StringRef getName() const { return name; }
  Context &getContext() { return context; }
  graph::Builder &getBuilder() { return builder; }
  KnownValues &getKnownValues() { return known; }

  //===--- Checks -----------------------------------------------------------------------------===//

  /// Fails with `problem` if a condition is negative. What depends on dimensions is checked when
  /// the model runs.
  Error require(ArrayRef<Expr> conditions, const llvm::Twine &problem);
  Error requireEqual(const Expr &lhs, const Expr &rhs, const llvm::Twine &problem) {
    return require({lhs - rhs, rhs - lhs}, problem);
  }
  /// Fails unless a result is within the limits of the IR, as `checkShape`, and has the run check
  /// that for its sizes. `operands` are known to be within them.
  Error checkSize(const Tensor &result, ArrayRef<Tensor> operands);
  /// Ends the run with `status` unless `holds` is true of every element.
  void assertEach(const Tensor &tensor, llvm::function_ref<Scalar(Point &, Scalar)> holds,
                  int32_t status, const llvm::Twine &problem);
  /// Asserts that each index is in [-extent, extent).
  void assertIndices(const Tensor &indices, const Expr &extent);
  /// `tensor` with exactly this shape, which its own must equal. `what` names it in messages.
  Expected<Tensor> conform(const Tensor &tensor, ArrayRef<Expr> shape, const llvm::Twine &what);
  /// The lengths of a batch of sequences, as `int64[batch]`, each asserted to be in 0..`longest`.
  Expected<Tensor> conformLengths(const Tensor &lengths, const Expr &batch, const Expr &longest);
  /// The shape to which NumPy would broadcast these, if no free extent is a 1 that repeats.
  Expected<Exprs> broadcastShapes(ArrayRef<Expr> lhs, ArrayRef<Expr> rhs);
  /// The same, but a computed extent may be. Read the operands through `stretch`.
  Expected<Exprs> broadcastSizes(ArrayRef<Expr> lhs, ArrayRef<Expr> rhs);
  /// Repeats the computed extents of `tensor` that turn out to be 1, where `shape` differs.
  Tensor stretch(const Tensor &tensor, ArrayRef<Expr> shape);
  Error requireBroadcastable(const Tensor &tensor, ArrayRef<Expr> shape, const llvm::Twine &what);
  /// `dividend / divisor`, which must be whole.
  Expected<Expr> divide(const Expr &dividend, const Expr &divisor, const llvm::Twine &problem);

  //===--- Elementwise and indexing work ------------------------------------------------------===//

  /// If the context defers rounding, a last conversion to 16-bit floats is left out, here and in
  /// all that follows but `castAndRound`.
  Tensor map(ArrayRef<Expr> shape, llvm::function_ref<Scalar(Point &)> compute);
  /// `compute` gets 16-bit floats as float32, and what it returns is cast to `result`.
  Expected<Tensor> elementwise(ArrayRef<Tensor> operands, ElementType result,
                               llvm::function_ref<Scalar(ArrayRef<Scalar>)> compute);
  Tensor unary(const Tensor &x, llvm::function_ref<Scalar(Scalar)> compute);
  /// `rhs` must broadcast to the shape of `lhs`, and is cast to its type.
  Tensor binary(const Tensor &lhs, const Tensor &rhs,
                llvm::function_ref<Scalar(Scalar, Scalar)> compute);
  Tensor fill(ArrayRef<Expr> shape, ElementType type, double value);
  Tensor cast(const Tensor &tensor, ElementType type);
  /// For a cast that the model asks for.
  Tensor castAndRound(const Tensor &tensor, ElementType type);
  /// Casts to the accumulator type.
  Tensor widen(const Tensor &tensor) { return cast(tensor, getAccumulatorType(tensor.type)); }

  Tensor reshape(const Tensor &tensor, ArrayRef<Expr> shape);
  /// Removes axes of extent 1.
  Tensor squeeze(const Tensor &tensor, ArrayRef<int64_t> axes);
  /// Appends axes of extent 1, so that `tensor` broadcasts from `axis` on in a tensor of `rank`.
  Tensor alignTo(const Tensor &tensor, int64_t axis, int64_t rank);
  Tensor transpose(const Tensor &tensor, ArrayRef<int64_t> permutation);
  Tensor broadcast(const Tensor &tensor, ArrayRef<Expr> shape);
  /// Element `i` of the result is element `origin + i * steps` of `tensor`.
  Tensor slice(const Tensor &tensor, ArrayRef<Expr> origin, ArrayRef<Expr> shape,
               ArrayRef<Expr> steps);
  Tensor sliceAxis(const Tensor &tensor, int64_t axis, const Expr &start, const Expr &length);
  Tensor reverse(const Tensor &tensor, int64_t axis);
  Expected<Tensor> concat(ArrayRef<Tensor> tensors, int64_t axis);
  /// `base`, with `patch` in the box that starts at `origin`, which must lie inside it. That costs
  /// only the box if nothing needs `base` afterwards. `Expr::operand(i, extent)` in the origin
  /// stands for `dynamic[i]`, an int64 of rank 0, clamped.
  Tensor update(const Tensor &base, const Tensor &patch, ArrayRef<Expr> origin,
                ArrayRef<Tensor> dynamic = {});

  //===--- Reductions and contractions --------------------------------------------------------===//

  /// The neutral element among the values of `type`, as a value of `holder`.
  mlir::TypedAttr getIdentity(Reduction reduction, ElementType type, ElementType holder);
  /// These keep the axes, with extent 1, and give the accumulator type.
  Tensor reduce(const Tensor &tensor, ArrayRef<int64_t> axes, Reduction reduction);
  /// That of integers has 64 bits, is exact, and rounds towards zero.
  Tensor mean(const Tensor &tensor, ArrayRef<int64_t> axes);
  /// The Max or Min of `values`, and the element of `indices` that goes with it: the least among
  /// ties, or with `preferLast` the greatest. NaN beats every number.
  std::pair<Tensor, Tensor> reduceWithIndex(const Tensor &values, const Tensor &indices,
                                            ArrayRef<int64_t> axes, Reduction reduction,
                                            bool preferLast);
  Tensor softmax(const Tensor &tensor, ArrayRef<int64_t> axes);
  Tensor logSoftmax(const Tensor &tensor, ArrayRef<int64_t> axes);
  /// NumPy's matmul, in the accumulator type.
  Expected<Tensor> matmul(Tensor lhs, Tensor rhs);

  //===--- What only a run can tell -----------------------------------------------------------===//

  /// The value of an integer tensor of one element, as an extent: a new dimension called NODE:WHAT,
  /// unless the value is known. It is never above `most`, and a negative one ends the run.
  Expr defineSize(const Tensor &value, StringRef what, const Expr &most = Expr::unboundedDim);

  using LoopBody = llvm::function_ref<Expected<Iteration>(const Expr &counter, ArrayRef<Tensor>)>;
  /// Runs `body` for each counter below `limit`, which is not negative. If `condition`, one bool,
  /// is not null, it ends sooner when that or an iteration's is false. Returns the last carried
  /// tensors, and then the stacks of the slices. `body` may use tensors from outside, and may be
  /// called more than once; what it makes must not be used outside.
  Expected<Tensors> loop(const Expr &limit, const Tensor &condition, ArrayRef<Tensor> initial,
                         LoopBody body);

  /// A uint64 scalar from which to derive random bits. It differs between nodes, iterations and
  /// calls. With a `seed`, it is the same in the same call of any session.
  Tensor drawKey(std::optional<float> seed);

private:
  Context &context;
  graph::Builder &builder;
  KnownValues &known;
  std::string name;
  std::string subject;
};

} // namespace tencast::importer
