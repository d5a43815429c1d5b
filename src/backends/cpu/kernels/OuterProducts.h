// The steps of a register tile's sum, in each form that a matrix instruction may have.
#pragma once

#include "codegen/Emitter.h"
#include "codegen/MatrixInstruction.h"

namespace tencast::cpu {

using codegen::MatrixInstruction;

/// `lanes` neighbouring elements, all of which must exist.
Value loadVector(codegen::Emitter &e, const codegen::Buffer &buffer, const Expr &first,
                 int64_t lanes);
void storeVector(codegen::Emitter &e, Value vector, const codegen::Buffer &buffer,
                 const Expr &first);
/// Of a power of two of equal vectors.
Value concatenate(codegen::Emitter &e, ValueRange vectors);
/// The vector's bits, as lanes of that type.
Value reinterpret(codegen::Emitter &e, Value vector, Type lane);

/// One step of a register tile: `sums[row, vector] += getScalar(row) * vectors[vector]`. With a
/// matrix instruction, each scalar and each lane is a group of narrow numbers.
void addOuterProduct(codegen::Emitter &e, llvm::function_ref<Value(int64_t row)> getScalar,
                     ValueRange vectors, Values &sums,
                     const MatrixInstruction *instruction = nullptr);

/// Neighbouring steps of a tile's sum, and where their operands come from.
struct StepRun {
  /// How many there are: a power of two.
  int64_t steps;
  size_t vectors;
  /// The numbers of `count` steps of a row, from `first` on. One number alone is a scalar.
  llvm::function_ref<Value(int64_t row, int64_t first, int64_t count)> loadRow;
  llvm::function_ref<Value(int64_t step, size_t vector)> loadWeights;
  /// Whether `loadRow` is asked for all the steps at once, if the instruction can use that.
  bool loadsWholeRows;
};

/// Adds the steps to sums that `arrangeSums` has given. `instruction` may be null.
void addSteps(codegen::Emitter &e, const MatrixInstruction *instruction, const StepRun &run,
              int64_t rows, Values &sums);
/// A tile's sums as the instruction holds them, from the same row by row.
Values arrangeSums(codegen::Emitter &e, const MatrixInstruction *instruction, Values sums,
                   int64_t rows);
/// The way back.
Values getSumsByRow(codegen::Emitter &e, const MatrixInstruction *instruction, Values sums,
                    int64_t rows);

} // namespace tencast::cpu
