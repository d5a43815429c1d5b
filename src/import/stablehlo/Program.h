// A parsed StableHLO program. Its dialects are not registered: an op is a name with attributes.
#pragma once

#include "import/Frontend.h"
#include "import/Tensor.h"

namespace tencast::stablehlo {

using namespace importer;

class Program {
public:
  /// Every call in the entry function is inlined.
  static Expected<Program> parse(const Source &source);

  mlir::func::FuncOp getMain() const { return main; }
  /// The values that JAX has named as symbolic dimensions.
  const llvm::DenseMap<Value, StringRef> &getNamedSizes() const { return namedSizes; }

private:
  Error inlineCalls();

  std::unique_ptr<mlir::MLIRContext> context;
  mlir::OwningOpRef<mlir::ModuleOp> module;
  mlir::func::FuncOp main;
  llvm::DenseMap<Value, StringRef> namedSizes;
};

/// As in `add`, `chlo.erf`, or for a custom call `@lapack_potrf_ffi`, with no letter for the type.
std::string getKind(Operation *op);
/// Whether `op`, which may be null, is of that kind.
inline bool is(Operation *op, StringRef kind) { return op && getKind(op) == kind; }
/// `file:line` in the program that it was traced from, or else in the text.
std::string getSourceLine(Operation *op);

/// The most that a tensor may have of elements, of padding, or of places once it is dilated.
constexpr int64_t maxSpan = int64_t(1) << 48;
/// Brings a size, a place or a stride into a range where a few can be added. It stays so far past
/// `maxSpan` that a stride keeps its meaning, and anything else its error.
inline int64_t saturate(int64_t number) { return std::clamp(number, -16 * maxSpan, 16 * maxSpan); }

/// Null if it is missing.
mlir::Attribute findAttribute(Operation *op, StringRef name);
/// A number or a list, each saturated. Empty if it is missing.
Ints readInts(Operation *op, StringRef name);
int64_t readInt(Operation *op, StringRef name, int64_t fallback = 0);
/// The text of one of StableHLO's own attributes, as in `dot<lhs_batching_dimensions = [0]>`.
StringRef readText(Operation *op, StringRef name);
/// The last word of that text.
StringRef readEnum(Operation *op, StringRef name);
/// A number or a list in that text.
Ints readField(Operation *op, StringRef name, StringRef field);

/// The real number that every element of a constant is, behind any broadcast.
std::optional<double> findSplat(Value value);

/// The tensors that a type holds: itself, or the leaves of a tuple.
SmallVector<Type> getLeaves(mlir::TypeRange types);
/// Whether the type is a tensor of complex numbers.
bool isComplex(Type tensor);
/// Whether any of its operands or results holds complex numbers.
bool usesComplex(Operation *op);
/// The leaves, with each complex one twice: for its real and its imaginary part.
SmallVector<Type> getParts(mlir::TypeRange types);
/// Fails unless it is a ranked tensor of numbers or booleans. That of complex numbers is a part's.
Expected<ElementType> readElementType(Type tensor);

} // namespace tencast::stablehlo
