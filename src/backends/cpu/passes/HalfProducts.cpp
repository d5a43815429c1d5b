// Chooses float16 sums, and scales the weights for them.
#include "backends/cpu/passes/HalfProducts.h"

#include "backends/cpu/passes/ZeroPoints.h"
#include "backends/cpu/schedule/Algorithm.h"
#include "graph/Action.h"
#include "graph/Maps.h"
#include "passes/LowerPrecision.h"
#include "passes/NarrowWeights.h"

namespace tencast::cpu {

using namespace graph;

const MatrixInstruction *findHalfInstruction(Operation *contraction, const Machine &machine) {
  auto widensHalves = [](Value operand) {
    Operation *widening = passes::findWidening(operand);
    return widening && widening->getOperand(0).getType().isF16() &&
           widening->getResult(0).getType().isF32();
  };
  return contraction->hasAttr(passes::halfSumsAttribute) &&
                 llvm::all_of(contraction->getOperands(), widensHalves)
             ? chooseInstruction(contraction, machine, ElementType::Float16)
             : nullptr;
}

Value scaleUpHalves(Operation *contraction, Value halves, Constants &constants) {
  constexpr int64_t exponentMask = 0x7F800000; // Of float32.
  if (!rewrite(contraction, "scale-up-halves"))
    return halves;
  Builder builder(contraction);
  auto add = [&](Value tensor) {
    constants.update(tensor.getDefiningOp());
    return tensor;
  };
  auto readWeight = [&](Body &body) {
    return body.op<arith::ExtFOp>(body.getF32Type(), body.readBroadcast(halves));
  };
  Value exponents = builder.map(getShape(halves), [&](Body &body) {
    Value bits = body.op<arith::BitcastOp>(body.getI32Type(), readWeight(body));
    return body.op<arith::AndIOp>(bits, body.intConstant(bits.getType(), exponentMask));
  });
  SmallVector<int64_t> summed = getSummedAxes(contraction);
  // A column of zeros counts as one of float16's least number.
  Value largest = builder.reduce<arith::MaxSIOp>(
      exponents, summed, builder.getI32IntegerAttr(llvm::bit_cast<int32_t>(0x1p-24F)));
  add(exponents);
  add(largest);
  Value divisors = add(builder.map(getShape(largest), [&](Body &body) {
    Value power = body.op<arith::BitcastOp>(body.getF32Type(), body.readBroadcast(largest));
    power = body.op<arith::AddFOp>(power, power);
    return body.op<arith::MinimumFOp>(power, body.floatConstant(power.getType(), 1));
  }));
  Value scaled = add(builder.map(getShape(halves), [&](Body &body) {
    Value weight = readWeight(body);
    weight = body.op<arith::DivFOp>(weight, body.readBroadcast(divisors));
    return body.op<arith::TruncFOp>(body.getF16Type(), weight);
  }));

  Value sums = contraction->getResult(0);
  builder.setInsertionPointAfter(contraction);
  auto restored = builder
                      .map(getShape(sums),
                           [&](Body &body) {
                             Value sum = body.readBroadcast(sums);
                             return body.op<arith::MulFOp>(sum, readColumn(body, divisors, summed));
                           })
                      .getDefiningOp<MapOp>();
  sums.replaceAllUsesExcept(restored, getReads(restored).front());
  return scaled;
}

} // namespace tencast::cpu
