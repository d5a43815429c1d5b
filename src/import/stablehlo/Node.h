// One operation of a program while it is lowered, and the tables of operations.
#pragma once

#include "import/Complex.h"
#include "import/Function.h"
#include "import/stablehlo/Program.h"

#include <functional>

namespace tencast::stablehlo {

/// Lowers blocks, and knows the tensors behind the program's values.
class Scope {
public:
  explicit Scope(Function &function) : function(function), context(function.context) {}

  /// Gives what the block returns. Tuples are flattened, and a complex value is its real part and
  /// then its imaginary part. An op in `skipped` is not lowered, and stands for its first operand.
  Expected<Tensors> run(mlir::Block &block, ArrayRef<Tensor> arguments,
                        ArrayRef<Operation *> skipped = {});
  /// The values must have been lowered.
  Tensors lookUp(ValueRange sources) const;

  Function &function;
  Context &context;

private:
  Error lower(Operation *op);
  Error bind(ValueRange sources, ArrayRef<Tensor> tensors);
  StringRef getName(Operation *op);

  llvm::DenseMap<Value, Tensors> values;
  llvm::DenseMap<Operation *, StringRef> names;
  llvm::StringMap<int64_t> nameCounts;
};

/// Puts the two parts of each complex value of these types together.
ComplexTensors joinParts(ArrayRef<Tensor> parts, mlir::TypeRange types);

/// All but those that tell a custom call the shapes of its results, which follow from the others.
ValueRange getOwnOperands(Operation *op);

class Node : public TensorBuilder {
public:
  Node(Scope &scope, Operation *op, StringRef name)
      : TensorBuilder(scope.context, getKind(op), name), scope(scope), op(op),
        inputs(scope.lookUp(getOwnOperands(op))) {}

  /// A list with a number for each of `count` axes. Without `fallback`, it must be there.
  Expected<Ints> getList(StringRef name, int64_t count, std::optional<int64_t> fallback = {}) const;
  Expected<int64_t> getAxis(StringRef name, int64_t rank) const;
  /// Of a complex result, that of a part. Such a result counts as one.
  ElementType getResultType(size_t index = 0) const;
  bool hasComplexResult(size_t index = 0) const;
  /// The inputs, with the two parts of each complex one together. A real one has no `imag`.
  ComplexTensors getComplexInputs() const;
  ComplexTensor getComplexInput(size_t index) const { return getComplexInputs()[index]; }
  /// What a lowering returns. A result that is declared as complex and has no `imag` gets zeros.
  Tensors toResults(ArrayRef<ComplexTensor> results);
  /// The declared shape of the first result, in which a free extent is negative.
  Exprs getResultShape() const;
  /// The `count` elements of an integer operand. Those that only a run can tell become dimensions.
  Expected<Exprs> getSizes(const Tensor &operand, int64_t count);

  Scope &scope;
  Operation *op;
  Tensors inputs;
};

/// The error for an op that breaks a constraint of the specification, unless that `holds`.
Error expect(bool holds, const llvm::Twine &constraint);
/// Expects the lists to name axes of that rank, and none twice.
Error expectAxes(std::initializer_list<ArrayRef<int64_t>> lists, int64_t rank);
/// The axes that none of the lists names.
Ints getOtherAxes(std::initializer_list<ArrayRef<int64_t>> lists, int64_t rank);

/// What becomes of an operation that has a complex operand or result.
enum class ComplexUse : uint8_t {
  Refused,
  EachPart, ///< It only moves elements, so it is lowered once for each part, as if that were all.
  Whole,    ///< Its lowering takes and gives both parts: see `Node::getComplexInputs`.
};

struct Operator {
  StringRef kind;
  /// How many tensors it takes, a complex one being one. A negative number is minus the fewest,
  /// less one.
  int64_t operands;
  std::function<Expected<Tensors>(Node &)> lower;
  unsigned regions = 0;
  ComplexUse complex = ComplexUse::Refused;
};
using Operators = std::vector<Operator>;

/// The same rows, which now take complex numbers in that way.
Operators withComplex(Operators rows, ComplexUse use = ComplexUse::Whole);

/// For `Operator::operands`.
constexpr int64_t atLeast(int64_t count) { return -count - 1; }

/// For an operation with one result: a Tensor or a ComplexTensor, which may be Expected.
template <typename Lower>
auto single(Lower lower) {
  return [lower](Node &node) -> Expected<Tensors> {
    if constexpr (std::is_convertible_v<decltype(lower(node)), Expected<Tensor>>) {
      Expected<Tensor> result = lower(node);
      TENCAST_CHECK(result.takeError());
      return Tensors{*result};
    } else {
      Expected<ComplexTensor> result = lower(node);
      TENCAST_CHECK(result.takeError());
      return node.toResults(*result);
    }
  };
}

Operators getControlOperators();
Operators getElementwiseOperators();
Operators getHouseholderOperators();
Operators getFourierOperators();
Operators getIndexingOperators();
Operators getLinearAlgebraOperators();
Operators getNormalizationOperators();
Operators getProductOperators();
Operators getRandomOperators();
Operators getReductionOperators();
Operators getShapeOperators();
Operators getSortOperators();
Operators getSparseOperators();
Operators getSpectralOperators();

/// Lists every operation and every type in the function that cannot be compiled.
Error checkSupported(mlir::func::FuncOp function);
OperatorFamilies listOperations();

} // namespace tencast::stablehlo
