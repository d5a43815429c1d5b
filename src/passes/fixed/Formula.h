// Translates the float ops of one map's body into integer ones.
#pragma once

#include "graph/Constants.h"
#include "passes/fixed/Functions.h"

namespace tencast::passes::fixed {

/// What is known of a function's tensors.
class Facts {
public:
  explicit Facts(mlir::Block &block) : constants(block) {}

  /// Whether it depends on no input.
  bool isFixed(Value tensor) const {
    return constants.isFixed(tensor) ||
           llvm::isa_and_present<graph::ConstantOp, graph::WeightOp>(tensor.getDefiningOp());
  }
  /// Of an integer of up to 32 bits in a map's body, read as signed.
  Interval getRange(Value scalar, int depth = 0);
  /// A bound on every partial sum of a contraction, if it had these integer operands.
  static double getLargestSum(Operation *contraction, Value lhs, Value rhs);

  /// An integer tensor that stands for floats.
  struct Codes {
    Interval range;
    double error = 0; ///< In its own unit.
  };
  llvm::DenseMap<Value, Codes> codes;
  /// The bits of the quantised tensor that is being computed, which approximations aim for.
  unsigned resultBits = 8;

private:
  Interval getTensorRange(Value tensor);

  graph::Constants constants;
};

/// The map should read no floats but constants. New ops go to the end of its body, and the old ones
/// stay. Whatever cannot be translated, or not precisely enough, gives nothing.
class Formula {
public:
  /// With `keepsCodes`, no narrow constant becomes a table.
  Formula(graph::MapOp map, Facts &facts, bool keepsCodes = false);

  std::optional<Affine> translate(Value real);
  /// An integer or a boolean, computed with no floats.
  Value translateInteger(Value integer);
  /// A float32, put together from its bits. It must be as good as the float formula's.
  Value translateToBits(Value real);
  /// A quantisation of any float32, which is then only taken apart into its bits.
  Value quantizeBits(Value integer);

  graph::Body body;
  Arithmetic arithmetic{body};

private:
  /// `clamp(roundeven(steps) + zero, limits)`.
  struct Quantization {
    Value steps;
    Table zero;
    Interval limits;
  };

  bool isFixed(Value scalar);
  bool readsNarrowMatrix(Value scalar) const;
  std::optional<Table> findTable(Value scalar);
  std::optional<Integer> translateConversion(Operation *toFloat);
  std::optional<Affine> translateOp(Operation *op);
  std::optional<Affine> translateSelect(arith::SelectOp select);
  std::optional<Quantization> matchQuantization(Operation *toInteger);
  Value translateComparison(arith::CmpFOp comparison);
  Value leaveFloats(Operation *op);

  /// A function's values, and which of them the body needs.
  struct Lookup {
    std::vector<double> values;
    Scalar index;
  };
  /// If its variable has at most 256 values.
  std::optional<Lookup> findLookup(const Function &function);

  Facts &facts;
  bool keepsCodes;
  llvm::DenseMap<Value, bool> fixedScalars;
  llvm::DenseMap<Value, std::optional<Affine>> reals;
  llvm::DenseMap<Value, Value> integers;
};

inline bool holdsReals(Value tensor) { return isa<mlir::FloatType>(graph::getElementType(tensor)); }
inline bool isReal(Value scalar) { return isa<mlir::FloatType>(scalar.getType()); }

/// The comparison of integers that agrees with one of floats that are not NaN.
Value compareIntegers(graph::Body &body, arith::CmpFPredicate predicate, Value lhs, Value rhs);

} // namespace tencast::passes::fixed
