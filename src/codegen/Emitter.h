// The vocabulary of the kernel emitters: loops, conditions, loads and stores. Addresses and trip
// counts stay symbolic expressions until they are used, so what is known of them (a vector is
// contiguous, a guard holds) is found by the simplifier, and needs no cases in the emitters.
#pragma once

#include "expr/Condition.h"
#include "graph/Graph.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

#include <map>

namespace tencast::codegen {

namespace LLVM = mlir::LLVM;

struct MatrixInstruction;
struct Run;

/// Elements in memory.
struct Buffer {
  Value pointer;
  Type element;
  Exprs strides;
  /// If not 0, reading this many elements is safe, even where they are not wanted.
  Expr readable;
  /// If not 0, only this many lines of an image are kept, and each takes the place of an older one.
  /// The lines are the third axis from the end.
  int64_t ringLines = 0;
  /// Of `pointer`, in bytes, if the back end knows more than the element's size.
  int64_t alignment = 1;
  /// Whether the back end knows that it lies in the constants region.
  bool isConstant = false;
};

/// The lanes of a vector, of which the first `count` are in use. The default is a scalar.
struct Lanes {
  int64_t width = 1;
  Expr count = 1;
  int64_t id = -1;
  /// Whether a store tests if all lanes are in use, to spare a slow masked instruction.
  bool avoidsMaskedStores = false;

  /// Which lane: an index that expressions may use.
  Expr getIndex() const { return Expr::index(id, count); }
};

/// Read-only zeros that all kernels share. A load whose guard fails reads them instead.
class Zeros {
public:
  explicit Zeros(mlir::ModuleOp module) : module(module) {}
  Value getAddress(mlir::ImplicitLocOpBuilder &builder, int64_t bytes);

private:
  mlir::ModuleOp module;
  LLVM::GlobalOp global;
  int64_t size = 0;
};

/// Writes the body of one function. A value that is the same in all lanes stays a scalar, and is
/// broadcast where it meets a vector.
class Emitter : public mlir::ImplicitLocOpBuilder {
public:
  using Carried = llvm::function_ref<Values(const Expr &index, ValueRange carried)>;

  Emitter(LLVM::LLVMFuncOp function, Zeros &zeros);
  virtual ~Emitter() = default;

  Value getArgument(unsigned index) { return entry->getArgument(index); }

  template <typename Op, typename... Arguments>
  Value op(Arguments &&...arguments) {
    return Op::create(*this, getLoc(), std::forward<Arguments>(arguments)...)->getResult(0);
  }

  // Integers.

  /// Says where expressions find the dimensions: at these slots of an array of int64_t. If it is
  /// `fixed`, they are loaded where `array` is defined, and otherwise where they are used.
  void bindDims(const DimValues &slots, Value array, bool fixed);
  /// For a 32-bit CPU: counts, divides and compares in i32 wherever the ranges allow it.
  void preferNarrowIndices() { prefersNarrow = true; }
  /// For a CPU with no vectors of floats, which may have no FPU: integers are divided lane by lane.
  void avoidFloatDivision() { dividesAsFloats = false; }
  bool mayDivideAsFloats() const { return dividesAsFloats; }
  /// A new index for an i64 that lies in [0, extent).
  Expr define(Value value, const Expr &extent);
  /// Hides an expression behind a new index, which knows only its extent.
  Expr define(const Expr &value, const Expr &extent);
  /// The position of the `offset`th point of a box, as new indices.
  Exprs definePosition(const Expr &offset, ArrayRef<Expr> extents);
  /// An i64, or a vector of them if it differs between lanes.
  virtual Value materialize(const Expr &expr);
  /// An i1, or a vector of them if it differs between lanes.
  Value holds(const Condition &condition);
  Value getTrue() { return holds({}); }
  bool differsBetweenLanes(const Expr &expr) const;
  /// The part of `offset` that all lanes share, and the rest.
  std::pair<Expr, Expr> splitOffset(const Expr &offset) const;

  // Control.

  /// `for index in 0..extent`, carrying values from one iteration to the next.
  Values loop(const Expr &extent, ValueRange initial, Carried body);
  void loop(const Expr &extent, llvm::function_ref<void(const Expr &index)> body);
  /// `while (condition(carried)) carried = body(carried)`.
  Values loopWhile(ValueRange initial, llvm::function_ref<Value(ValueRange)> condition,
                   llvm::function_ref<Values(ValueRange)> body);
  /// A nest of loops, the last extent innermost.
  Values loops(ArrayRef<Expr> extents, ValueRange initial,
               llvm::function_ref<Values(const Exprs &position, ValueRange carried)> body);
  /// Covers `count` points with vectors. `body` is emitted for whole vectors, and for a last one
  /// with fewer lanes; it gets each lane's position.
  Values loopVectors(
      const Expr &count, int64_t width, ValueRange initial,
      llvm::function_ref<Values(const Expr &position, const Lanes &, ValueRange carried)> body);
  /// Covers `count` items with runs of `length`, and one shorter run.
  void loopRuns(int64_t count, int64_t length,
                llvm::function_ref<void(const Expr &first, int64_t length)> body);
  /// `condition ? body() : otherwise`. The condition is the same in all lanes. If it is known, no
  /// branch is emitted.
  Values when(const Condition &condition, ValueRange otherwise, llvm::function_ref<Values()> body);
  Values when(Value condition, ValueRange otherwise, llvm::function_ref<Values()> body);
  void when(const Condition &condition, llvm::function_ref<void()> body);
  void when(Value condition, llvm::function_ref<void()> body);
  /// `condition ? ifTrue() : ifFalse()`, which give values of these types.
  Values branch(Value condition, mlir::TypeRange types, llvm::function_ref<Values()> ifTrue,
                llvm::function_ref<Values()> ifFalse);

  // Vectors.

  /// `count` may be anything up to `width`, also below 1.
  Lanes makeLanes(int64_t width, const Expr &count);
  /// Which lanes are in use, or null if all are.
  Value getMask(const Lanes &lanes);
  Value constant(mlir::Attribute scalar);
  Value broadcast(Value value, int64_t width);
  Value splat(float x, int64_t width) { return broadcast(constant(getF32FloatAttr(x)), width); }
  /// Broadcasts the scalars among `values` if any is a vector.
  void unify(llvm::MutableArrayRef<Value> values);
  Value select(Value condition, Value ifTrue, Value ifFalse);
  /// One i1: whether a condition is true in any of the lanes in use.
  Value any(Value conditions, const Lanes &lanes = {});
  /// One i1: whether any lane of these floats is infinite or NaN.
  Value anyNonFinite(ValueRange vectors);
  Value multiplyAdd(Value lhs, Value rhs, Value sum);
  /// `lhs` holds the same bits as a vector of `rhs`'s type would.
  Value multiplyAdd(const MatrixInstruction &instruction, Value lhs, Value rhs, Value sum);
  /// `count` lanes from `first` on; one lane comes back as a scalar.
  Value slice(Value vector, int64_t first, int64_t count);
  Value shuffle(Value vector, ArrayRef<int64_t> picks);
  /// The columns, one after the other. With fewer rows than lanes, a vector holds several.
  Values transpose(Values rows);
  /// Lane `i` of the result is the sum of the floats in row `i` of a square.
  Value addEachRow(Values rows);

  // Memory.

  Type getPointerType() { return LLVM::LLVMPointerType::get(getContext()); }
  Value getAddress(const Buffer &buffer, const Expr &offset);
  /// The address, or that of `count` zeros if a guard fails.
  Value getGuardedAddress(const Buffer &buffer, const Expr &offset, ArrayRef<Expr> guards,
                          int64_t count);
  /// Zero where a guard fails. Touches nothing there, nor in unused lanes, but what is `readable`.
  Value load(const Buffer &buffer, const Expr &offset, const Lanes &lanes = {},
             ArrayRef<Expr> guards = {});
  void store(Value value, const Buffer &buffer, const Expr &offset, const Lanes &lanes = {});
  /// Starts bringing the line at `bytes` from `pointer` into L2. It need not exist.
  void prefetch(Value pointer, const Expr &bytes);
  /// On the stack.
  Buffer allocate(Type element, int64_t count);

protected:
  virtual Value loadDim(StringRef name);
  /// `compute()`, unless this or an enclosing block has already given `key` a value.
  Value remember(const Expr &key, llvm::function_ref<Value()> compute);
  /// A sum or a product, as two simpler expressions.
  struct Halves {
    Expr lhs, rhs;
    bool isSum;
  };
  static Halves halve(const Expr &expr);

private:
  Expr makeIndex(Value value, const Expr &extent);
  Value materializeAtom(const Atom &atom);
  /// The values of the expressions, in one type: i32 if that is preferred and holds them all.
  Values materializeAlike(ArrayRef<Expr> exprs);
  /// An integer that may be such an i32, as an i64.
  Value widenIndex(Value value);
  Value integer(int64_t value) { return constant(getI64IntegerAttr(value)); }
  /// A quotient or remainder that differs little between lanes, or null.
  Value divideLanes(const Atom &atom);
  /// The number by which each lane's value of `expr` differs from the shared part, if it is known.
  std::optional<SmallVector<int64_t>> tabulateLanes(const Expr &expr) const;
  /// Whether `shared + steps[i]` is not negative, for each `i`, as a comparison of i32. Those take
  /// half the registers of i64.
  Value compareSteps(const Expr &shared, ArrayRef<int64_t> steps);
  /// The runs of an offset, unless their masks could not be worked out.
  SmallVector<Run, 2> findMaskableRuns(const Expr &rest, const Lanes &lanes,
                                       ArrayRef<Expr> laneGuards) const;
  /// Which of a run's elements belong to a lane that is in use and passes the guards.
  Value getRunMask(const Run &run, const Lanes &lanes, ArrayRef<Expr> laneGuards);
  Value loadRuns(const Buffer &buffer, const Expr &shared, ArrayRef<Run> runs, const Lanes &lanes,
                 ArrayRef<Expr> sharedGuards, ArrayRef<Expr> laneGuards);
  void storeContiguous(Value value, const Buffer &buffer, const Expr &first, const Lanes &lanes);
  Value getAddresses(const Buffer &buffer, const Expr &shared, const Expr &rest);
  /// Swaps the odd runs of `length` lanes in `even` with the even ones in `odd`.
  void exchange(Value &even, Value &odd, int64_t length);
  /// Runs `emit` at the end of `block`. What it materializes is forgotten afterwards.
  void enter(mlir::Block *block, llvm::function_ref<void()> emit);

  mlir::Block *entry;
  Zeros &zeros;
  const DimValues *dimSlots = nullptr;
  Value dimArray;
  bool areDimsFixed = true;
  bool prefersNarrow = false;
  bool dividesAsFloats = true;
  llvm::StringMap<Value> fixedDims;
  std::vector<Value> indices; ///< By id.
  llvm::DenseSet<int64_t> laneIds;
  std::vector<std::map<Expr, Value, Expr::Less>> scopes;
  llvm::DenseMap<mlir::Attribute, Value> constants;
};

} // namespace tencast::codegen
