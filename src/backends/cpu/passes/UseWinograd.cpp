// The pass `use-winograd`.
#include "backends/cpu/passes/FilterStructure.h"
#include "backends/cpu/passes/Passes.h"
#include "backends/cpu/schedule/Algorithm.h"
#include "graph/Action.h"
#include "graph/Builder.h"
#include "graph/Constants.h"
#include "graph/Control.h"
#include "graph/Maps.h"
#include "graph/Sources.h"
#include "graph/Winograd.h"
#include "llvm/TargetedPass.h"

namespace tencast::cpu {

using namespace graph;

namespace {

constexpr int64_t taps = 3;
/// The floor counts each kernel's least tap, and so falls short of the true sum by about a
/// channel's `meanOverLeast`. Its allowance makes up for that this many times over, up to a limit
/// that bounds the error. Trained ResNets then convolve about 1% of their squares directly.
constexpr double allowanceMargin = 2.5;
constexpr double maxAllowance = 32;
/// The ceiling takes the channels' errors as independent. Kernels that are alike make larger sums,
/// which round more often the same way, so from this `coherence` on, the error grows as its square.
constexpr double harmlessCoherence = 3;

double getAllowance(const ChannelTaps &channel) {
  double excess = std::max(channel.coherence / harmlessCoherence, 1.0);
  return std::min(allowanceMargin * channel.meanOverLeast, maxAllowance) / (excess * excess);
}

Value makeTable(Builder &builder, ArrayRef<Expr> shape, std::vector<float> elements) {
  auto owner = std::make_shared<std::vector<float>>(std::move(elements));
  Blob bytes{{owner, reinterpret_cast<const char *>(owner->data())},
             std::ssize(*owner) * int64_t(sizeof(float))};
  return builder.constant(TensorType::get(shape, builder.getF32Type()), bytes, "winograd");
}

/// `[point, tap down, tap across]`: the weight of each tap at each point of a transformed square.
Value makeTapWeights(Builder &builder, int64_t tile) {
  WinogradMatrices::Matrix matrix = WinogradMatrices(tile).filter;
  std::vector<float> weights;
  for (const std::vector<double> &down : matrix)
    for (const std::vector<double> &across : matrix)
      for (int64_t tap = 0; tap < taps * taps; ++tap)
        weights.push_back(float(down[tap / taps] * across[tap % taps]));
  return makeTable(builder, {(tile + 2) * (tile + 2), taps, taps}, std::move(weights));
}

Value pin(Value tensor) {
  tensor.getDefiningOp<MapOp>().setPinned(true);
  return tensor;
}

/// `[3, 3, C, M]` to `[2, C, M]`: the filter's factors of the ceiling and the floor.
Value boundTaps(Builder &builder, Value filter, ArrayRef<ChannelTaps> channels) {
  ArrayRef<Expr> shape = getShape(filter);
  std::vector<float> factors(2 * channels.size());
  for (auto [index, channel] : llvm::enumerate(channels)) {
    double unit = std::min(1 / channel.largest, 0x1p100);
    factors[index] = float(unit);
    factors[channels.size() + index] = float(unit * getAllowance(channel));
  }
  Value table = makeTable(builder, {2, shape[3]}, std::move(factors));
  return pin(builder.map({2, shape[2], shape[3]}, [&](Body &body) {
    const Exprs &at = body.getPosition();
    Value largest;
    Value least;
    for (int64_t tap = 0; tap < taps * taps; ++tap) {
      Value size = body.op<math::AbsFOp>(body.read(filter, {tap / taps, tap % taps, at[1], at[2]}));
      largest = largest ? body.op<arith::MaximumFOp>(largest, size) : size;
      least = least ? body.op<arith::MinimumFOp>(least, size) : size;
    }
    auto number = [&](float x) { return body.floatConstant(body.getF32Type(), x); };
    Value factor = body.read(table, {at[0], at[2]});
    Value size = body.op<arith::MaximumFOp>(body.op<arith::MulFOp>(largest, factor),
                                            number(WinogradPoints::leastTap));
    Value isDead = body.op<arith::CmpFOp>(arith::CmpFPredicate::OEQ, largest, number(0));
    Value ceiling = body.op<arith::SelectOp>(isDead, largest, body.op<arith::MulFOp>(size, size));
    return body.op<arith::SelectOp>(body.within(-at[0]), ceiling,
                                    body.op<arith::MulFOp>(least, factor));
  }));
}

/// `[3, 3, C, M]` to `[point, C, M]`.
Value transformFilter(Builder &builder, Value filter, Value bounds, int64_t tile) {
  ArrayRef<Expr> shape = getShape(filter);
  WinogradPoints points(tile);
  Value weights = makeTapWeights(builder, tile);
  return pin(builder.map({points.count, shape[2], shape[3]}, [&](Body &body) {
    const Exprs &at = body.getPosition();
    Expr bound = at[0] - points.ceiling;
    Value sum = body.read(bounds, {bound, at[1], at[2]}, bound);
    for (int64_t tap = 0; tap < taps * taps; ++tap) {
      Value weight = body.read(weights, {at[0], tap / taps, tap % taps}, -bound - 1);
      Value term =
          body.op<arith::MulFOp>(weight, body.read(filter, {tap / taps, tap % taps, at[1], at[2]}));
      sum = body.op<arith::AddFOp>(sum, term);
    }
    return sum;
  }));
}

/// `[3, 3, C, M]` as `graph.winograd_output` takes it.
Value packPlainFilter(Builder &builder, Value filter) {
  ArrayRef<Expr> shape = getShape(filter);
  Exprs packed{ceilDiv(shape[3], winogradPanelWidth), taps, shape[2], taps, winogradPanelWidth};
  return pin(builder.map(packed, [&](Body &body) {
    const Exprs &at = body.getPosition();
    Expr channel = at[0] * winogradPanelWidth + at[4];
    return body.read(filter, {at[1], at[3], at[2], channel}, shape[3] - 1 - channel);
  }));
}

void useWinograd(ConvOp conv, int64_t tile, ArrayRef<ChannelTaps> channels) {
  Builder builder(conv);
  ArrayRef<Expr> result = conv.getType().getShape();
  Exprs squares{WinogradPoints(tile).count, result[0], ceilDiv(result[1], tile),
                ceilDiv(result[2], tile), getShape(conv.getInput()).back()};
  // Each tap is read once for every point, so it is first put where those reads are contiguous.
  Value filter = pin(builder.view(conv.getFilter(), getShape(conv.getFilter()),
                                  [](const Exprs &at) { return at; }));
  Value transformed = transformFilter(builder, filter, boundTaps(builder, filter, channels), tile);
  Value plain = packPlainFilter(builder, filter);
  Value input =
      WinogradInputOp::create(builder, TensorType::get(squares, builder.getF32Type()),
                              conv.getInput(), tile, conv.getPadding(), result.slice(1, 2));
  Value products = builder.dot(input, transformed);
  Value output = WinogradOutputOp::create(builder, conv.getType(), products, conv.getInput(), plain,
                                          tile, conv.getPadding());
  replace(conv, output);
}

void considerWinograd(ConvOp conv, const Machine &machine, const SizeEstimator &likely) {
  if (conv.getDirect())
    return note({conv}, "direct: the model asks for the highest precision");
  if (!fitsWinograd(conv))
    return note({conv}, "direct: it is not a plain 3x3 convolution in float32");
  int64_t tile = agreeOnPacking(conv.getFilter(), "winograd",
                                chooseWinogradTile(conv, machine, likely).value_or(0));
  if (!tile)
    return;
  FilterStructure structure = findFilterStructure(conv.getFilter());
  if (!structure.obstacle.empty())
    return note({conv}, "direct: {0}", structure.obstacle);
  rewrite(conv, "use-winograd", [&] { useWinograd(conv, tile, structure.channels); });
}

class UseWinogradPass : public native::TargetedPass<UseWinogradPass> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(UseWinogradPass)
  static constexpr llvm::StringLiteral name = "use-winograd";
  static constexpr llvm::StringLiteral summary = "Do 3x3 convolutions in fewer multiplications";

  void runOnOperation() override {
    std::optional<Target> target = getTarget();
    if (!target)
      return;
    Machine machine(*target);
    mlir::Block &block = getOperation().front();
    Constants constants(block);
    SizeEstimator likely(getSignature(getOperation()));
    for (ConvOp conv : llvm::filter_to_vector(getAllOps<ConvOp>(block), [&](ConvOp candidate) {
           return constants.contains(candidate.getFilter());
         }))
      considerWinograd(conv, machine, likely);
  }
};

} // namespace

std::unique_ptr<mlir::Pass> createUseWinogradPass(const Target &target) {
  return UseWinogradPass::create(target);
}

} // namespace tencast::cpu
