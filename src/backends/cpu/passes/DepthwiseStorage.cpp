// Stores a depthwise convolution's input as it was quantised, and its weights in groups of taps.
#include "backends/cpu/passes/DepthwiseStorage.h"

#include "backends/cpu/passes/NarrowTensors.h"
#include "backends/cpu/passes/ZeroPoints.h"
#include "backends/cpu/schedule/Depthwise.h"
#include "graph/Action.h"
#include "graph/Maps.h"
#include "graph/Ranges.h"
#include "passes/Bodies.h"

namespace tencast::cpu {

using namespace graph;

namespace {

/// Floats that stay in L2 are faster to load than narrow numbers are to widen at each tap.
constexpr int64_t maxWideInputBytes = 768 << 10;

/// For float weights.
void narrowConvertedInput(Operation *conv, const SizeEstimator &likely) {
  auto input = conv->getOperand(0).getDefiningOp<MapOp>();
  if (ReadOp view = getViewRead(input); view && canInline(view)) {
    input = cast<MapOp>(Builder(conv).clone(*input));
    inlineRead(getViewRead(input));
  }
  auto converted = input ? input.getYielded().getDefiningOp<arith::SIToFPOp>() : nullptr;
  if (!converted || !converted.getIn().getType().isInteger(32) ||
      likely(input.getType().getByteSize()) <= maxWideInputBytes)
    return;
  Interval range = getScalarRange(converted.getIn());
  if (!fitsSigned(range, 16) || !rewrite(conv, "narrow-input"))
    return;
  Builder builder(conv);
  bool isByte = fitsUnsigned(range, 8);
  Value stored = storeNarrow(builder, extractScalar(converted.getIn(), conv),
                             builder.getIntegerType(isByte ? 8 : 16));
  conv->setOperand(0, builder.map(input.getShape(), [&](Body &body) {
    return body.op<arith::SIToFPOp>(converted.getType(),
                                    widenInteger(body, body.readBroadcast(stored), isByte));
  }));
}

/// Stores the input plus `offset`, which is an `i32[]` or null, and has the convolution take it off
/// again. Its padding needs no place in memory that way.
void storeShifted(Operation *conv, Value offset, unsigned bits, bool isUnsigned) {
  Builder builder(conv);
  Value input = conv->getOperand(0);
  auto shift = [&]<typename Op>(Op, Value tensor, llvm::function_ref<Value(Body &, Value)> widen) {
    auto map = builder
                   .map(getShape(input),
                        [&](Body &body) {
                          Value x = widen(body, body.readBroadcast(tensor));
                          return offset ? body.op<Op>(x, body.readBroadcast(offset)) : x;
                        })
                   .template getDefiningOp<MapOp>();
    passes::inlineViews(map);
    return map;
  };
  if (auto computed = offset ? offset.getDefiningOp<MapOp>() : nullptr)
    computed.setPinned(!getReads(computed).empty());
  Value stored =
      storeNarrow(builder, shift(arith::AddIOp(), input, [](Body &, Value x) { return x; }),
                  builder.getIntegerType(bits));
  conv->setOperand(0, shift(arith::SubIOp(), stored, [&](Body &body, Value number) {
                     return widenInteger(body, number, isUnsigned);
                   }));
}

} // namespace

const MatrixInstruction *storeDepthwiseInput(Operation *conv, const Machine &machine,
                                             const SizeEstimator &likely,
                                             const Constants &constants) {
  Value input = conv->getOperand(0);
  if (!getElementType(input).isInteger(32)) {
    narrowConvertedInput(conv, likely);
    return nullptr;
  }
  Interval range = getValueRange(input);
  if (range.max - range.min > UINT16_MAX || !rewrite(conv, "narrow-input"))
    return nullptr;
  if (!fitsSigned(range, 16)) {
    Value offset = Builder(conv).map(
        {}, [&](Body &body) { return body.intConstant(body.getI32Type(), -range.min); });
    storeShifted(conv, offset, 16, /*isUnsigned=*/true);
    return nullptr;
  }
  auto findInstruction = [&](ElementType type) {
    Value weights = conv->getOperand(1);
    return constants.isFixed(weights) && fitsSigned(getValueRange(weights), 8 * getInfo(type).bytes)
               ? findTapInstruction(machine, type)
               : nullptr;
  };
  const MatrixInstruction *forBytes = findInstruction(ElementType::Int8);
  bool isUnsigned = forBytes ? forBytes->lhs == ElementType::UInt8 : !wereSignedBytes(input);
  Value offset = findOffset(conv, input, isUnsigned ? 0 : INT8_MIN);
  storeShifted(conv, offset, offset ? 8 : 16, offset && isUnsigned);
  return offset && forBytes ? forBytes : findInstruction(ElementType::Int16);
}

void packTapGroups(Operation *conv, const Storage &storage) {
  Builder builder(conv);
  Value codes = storage.parts.front().tensor;
  int64_t group = storage.rhs.getDepthGroup();
  size_t axis = getGroupedTapAxis(Contraction(conv));
  Exprs shape(getShape(codes));
  shape[axis] = ceilDiv(shape[axis], group);
  shape.push_back(group);
  auto packed = builder
                    .map(shape,
                         [&](Body &body) {
                           Exprs at = body.getPosition();
                           at[axis] = at[axis] * group + at.back();
                           at.pop_back();
                           return body.read(codes, at, getBoundsGuards(at, getShape(codes)));
                         })
                    .getDefiningOp<MapOp>();
  packed.setPinned(true);
  passes::inlineViews(packed);
  conv->setOperand(1, builder.map(getShape(codes), [&](Body &body) {
    Exprs at = body.getPosition();
    at.push_back(mod(at[axis], group));
    at[axis] = floorDiv(at[axis], group);
    return storage.decode(body, body.read(packed, at));
  }));
}

} // namespace tencast::cpu
