// Emits outer products. LLVM selects a by-element instruction where a factor repeats one lane, and
// a widening one where both factors are extended.
#include "backends/cpu/kernels/OuterProducts.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace tencast::cpu {
namespace {

using codegen::Emitter;
using mlir::VectorType;

VectorType getVectorType(Value vector) { return cast<VectorType>(vector.getType()); }

Value pickLanes(Emitter &e, Value first, Value second, ArrayRef<int64_t> picks) {
  return e.op<mlir::vector::ShuffleOp>(first, second, picks);
}

bool pairsRows(const MatrixInstruction *instruction) {
  return instruction && instruction->form == MatrixInstruction::RowPairs;
}

/// Turns the vectors of two rows into two squares of two columns each, and back.
void exchangeHalves(Emitter &e, Values &sums, size_t vectors) {
  for (size_t pair = 0; pair < sums.size(); pair += 2 * vectors) {
    for (size_t index = pair; index < pair + vectors; ++index) {
      Value left = pickLanes(e, sums[index], sums[index + vectors], {0, 1, 4, 5});
      sums[index + vectors] = pickLanes(e, sums[index], sums[index + vectors], {2, 3, 6, 7});
      sums[index] = left;
    }
  }
}

Value addRepeated(Emitter &e, const MatrixInstruction &instruction, Value repeated, Value weights,
                  Value sum) {
  // `expand-math` would take an op on halves through float32, but leaves an intrinsic alone.
  if (instruction.form == MatrixInstruction::HalfSums)
    return e.op<codegen::LLVM::CallIntrinsicOp>(
        sum.getType(), e.getStringAttr(instruction.intrinsic), ValueRange{weights, repeated, sum});
  // Only the last factor can be an element.
  if (instruction.form == MatrixInstruction::ByElement)
    return e.multiplyAdd(instruction, weights,
                         e.op<codegen::LLVM::BitcastOp>(weights.getType(), repeated), sum);
  return e.multiplyAdd(instruction, repeated, weights, sum);
}

class StepEmitter {
public:
  StepEmitter(Emitter &e, const MatrixInstruction *instruction, const StepRun &run, int64_t rows,
              Values &sums)
      : e(e), instruction(instruction), run(run), rows(rows), sums(sums),
        lanes(getVectorType(sums.front()).getNumElements()) {}

  void emit() {
    if (instruction && instruction->hasLongProducts()) {
      int64_t together =
          instruction->form == MatrixInstruction::LongProductPairs && run.steps > 1 ? 2 : 1;
      for (int64_t step = 0; step < run.steps; step += together)
        addLongProducts(step, together);
      return;
    }
    for (int64_t row = 0; row < rows && run.loadsWholeRows && run.steps > 1; ++row)
      wholeRows.push_back(toGroups(run.loadRow(row, 0, run.steps)));
    for (int64_t step = 0; step < run.steps; ++step) {
      if (pairsRows(instruction))
        addRowPairs(step);
      else
        addOuterProduct(
            e, [&](int64_t row) { return repeatGroup(row, step, lanes); }, loadWeights(step), sums,
            instruction);
    }
  }

private:
  /// With a group in each lane. LLVM's patterns expect such lanes to have the type of the sums.
  Value toGroups(Value numbers) {
    if (!instruction || instruction->depth == 1)
      return numbers;
    auto bits = unsigned(8 * instruction->depth * getInfo(instruction->lhs).bytes);
    Type sum = getVectorType(sums.front()).getElementType();
    return reinterpret(e, numbers, bits == 32 ? sum : e.getIntegerType(bits));
  }

  Value repeatGroup(int64_t row, int64_t step, int64_t count) {
    if (!wholeRows.empty())
      return e.shuffle(wholeRows[row], SmallVector<int64_t>(count, step));
    Value group = e.slice(toGroups(run.loadRow(row, step, 1)), 0, 1);
    if (!instruction || instruction->form != MatrixInstruction::ByElement ||
        instruction->depth == 1)
      return e.broadcast(group, count);
    // A load that repeats takes a vector unit's turn, and has no offset. Empty assembly keeps LLVM
    // from making one of a plain load.
    auto type = VectorType::get(count, group.getType());
    Value lane = e.op<mlir::vector::InsertOp>(group, e.op<codegen::LLVM::PoisonOp>(type), 0);
    lane = e.op<codegen::LLVM::InlineAsmOp>(type, lane, "", "=w,0", /*has_side_effects=*/false,
                                            /*is_align_stack=*/false,
                                            codegen::LLVM::TailCallKind::None, nullptr, nullptr);
    return e.shuffle(lane, SmallVector<int64_t>(count, 0));
  }

  Values loadWeights(int64_t step) {
    return llvm::map_to_vector<4>(llvm::seq(run.vectors),
                                  [&](size_t vector) { return run.loadWeights(step, vector); });
  }

  void addRowPairs(int64_t step) {
    Values pairs;
    for (int64_t row = 0; row < rows; row += 2) {
      Value pair = row + 1 < rows
                       ? concatenate(e, {repeatGroup(row, step, 1), repeatGroup(row + 1, step, 1)})
                       : repeatGroup(row, step, 2);
      pairs.push_back(pair);
    }
    for (auto [vector, weights] : llvm::enumerate(loadWeights(step))) {
      int64_t half = getVectorType(weights).getNumElements() / 2;
      for (int64_t side : {0, 1}) {
        Value columns = e.slice(weights, side * half, half);
        for (auto [index, pair] : llvm::enumerate(pairs)) {
          Value &total = sums[(2 * index + side) * run.vectors + vector];
          total = e.multiplyAdd(*instruction, pair, columns, total);
        }
      }
    }
  }

  void addLongProducts(int64_t first, int64_t count) {
    auto widen = [&](Value bytes) {
      return e.op<arith::ExtSIOp>(getVectorType(bytes).clone(e.getI16Type()), bytes);
    };
    SmallVector<Values, 2> weights;
    for (int64_t step = first; step < first + count; ++step)
      weights.push_back(loadWeights(step));
    for (int64_t row = 0; row < rows; ++row) {
      Values inputs;
      for (int64_t step = first; step < first + count; ++step)
        inputs.push_back(reinterpret(e, repeatGroup(row, step, lanes), e.getI8Type()));
      for (size_t vector = 0; vector < run.vectors; ++vector) {
        Value products;
        for (auto [input, ofStep] : llvm::zip_equal(inputs, weights)) {
          Value product = e.op<arith::MulIOp>(widen(input), widen(ofStep[vector]));
          products = products ? e.op<arith::AddIOp>(products, product) : product;
        }
        Value &total = sums[row * run.vectors + vector];
        Values operands{total, products};
        Value added = e.op<codegen::LLVM::CallIntrinsicOp>(
            total.getType(), e.getStringAttr(instruction->intrinsic),
            ArrayRef(operands).drop_front(!instruction->accumulates));
        total = instruction->accumulates ? added : e.op<arith::AddIOp>(total, added);
      }
    }
  }

  Emitter &e;
  const MatrixInstruction *instruction;
  const StepRun &run;
  int64_t rows;
  Values &sums;
  int64_t lanes;
  Values wholeRows; ///< Or none. They have a group in each lane.
};

} // namespace

Value loadVector(Emitter &e, const codegen::Buffer &buffer, const Expr &first, int64_t lanes) {
  codegen::Lanes all = e.makeLanes(lanes, lanes);
  return e.broadcast(e.load(buffer, first + all.getIndex(), all), lanes);
}

void storeVector(Emitter &e, Value vector, const codegen::Buffer &buffer, const Expr &first) {
  int64_t lanes = getVectorType(vector).getNumElements();
  codegen::Lanes all = e.makeLanes(lanes, lanes);
  e.store(vector, buffer, first + all.getIndex(), all);
}

Value concatenate(Emitter &e, ValueRange vectors) {
  if (vectors.size() == 1)
    return vectors.front();
  Value first = concatenate(e, vectors.take_front(vectors.size() / 2));
  return pickLanes(e, first, concatenate(e, vectors.drop_front(vectors.size() / 2)),
                   llvm::to_vector(llvm::seq(2 * getVectorType(first).getNumElements())));
}

Value reinterpret(Emitter &e, Value vector, Type lane) {
  VectorType type = getVectorType(vector);
  int64_t bits = type.getNumElements() * type.getElementTypeBitWidth();
  return e.op<codegen::LLVM::BitcastOp>(VectorType::get(bits / lane.getIntOrFloatBitWidth(), lane),
                                        vector);
}

void addOuterProduct(Emitter &e, llvm::function_ref<Value(int64_t)> getScalar, ValueRange vectors,
                     Values &sums, const MatrixInstruction *instruction) {
  int64_t lanes = getVectorType(sums.front()).getNumElements();
  for (size_t row = 0; row < sums.size() / vectors.size(); ++row) {
    Value repeated = e.broadcast(getScalar(int64_t(row)), lanes);
    for (auto [index, vector] : llvm::enumerate(vectors)) {
      Value &total = sums[row * vectors.size() + index];
      total = instruction ? addRepeated(e, *instruction, repeated, vector, total)
                          : e.multiplyAdd(repeated, vector, total);
    }
  }
}

void addSteps(Emitter &e, const MatrixInstruction *instruction, const StepRun &run, int64_t rows,
              Values &sums) {
  StepEmitter(e, instruction, run, rows, sums).emit();
}

Values arrangeSums(Emitter &e, const MatrixInstruction *instruction, Values sums, int64_t rows) {
  if (!pairsRows(instruction))
    return sums;
  size_t vectors = sums.size() / rows;
  if (rows % 2 != 0)
    llvm::append_range(sums, Values(ArrayRef(sums).take_back(vectors)));
  exchangeHalves(e, sums, vectors);
  return sums;
}

Values getSumsByRow(Emitter &e, const MatrixInstruction *instruction, Values sums, int64_t rows) {
  if (!pairsRows(instruction))
    return sums;
  size_t vectors = sums.size() / (rows + rows % 2);
  exchangeHalves(e, sums, vectors);
  sums.truncate(rows * vectors);
  return sums;
}

} // namespace tencast::cpu
