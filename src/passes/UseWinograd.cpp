// The pass `use-winograd`.
#include "graph/Builder.h"
#include "graph/Constants.h"
#include "graph/Control.h"
#include "graph/Maps.h"
#include "graph/Pass.h"
#include "graph/Sources.h"
#include "graph/Winograd.h"
#include "passes/Passes.h"
#include "schedule/Algorithm.h"
#include "support/Action.h"

namespace tencast::passes {

using namespace graph;

namespace {

constexpr int64_t taps = 3;

/// `[point, tap down, tap across]`: the weight of each tap at each point of a transformed square.
Value makeTapWeights(Builder &builder, int64_t tile) {
  WinogradMatrices::Matrix matrix = WinogradMatrices(tile).filter;
  auto weights = std::make_shared<std::vector<float>>();
  for (const std::vector<double> &down : matrix)
    for (const std::vector<double> &across : matrix)
      for (int64_t tap = 0; tap < taps * taps; ++tap)
        weights->push_back(float(down[tap / taps] * across[tap % taps]));
  Blob bytes{{weights, reinterpret_cast<const char *>(weights->data())},
             std::ssize(*weights) * int64_t(sizeof(float))};
  auto type = TensorType::get({(tile + 2) * (tile + 2), taps, taps}, builder.getF32Type());
  return builder.constant(type, bytes, "winograd");
}

Value pin(Value tensor) {
  tensor.getDefiningOp<MapOp>().setPinned(true);
  return tensor;
}

/// `[3, 3, C, M]` to `[point, C, M]`.
Value transformFilter(Builder &builder, Value filter, int64_t tile) {
  ArrayRef<Expr> shape = getShape(filter);
  Value weights = makeTapWeights(builder, tile);
  // Each tap is read once for every point, so it is first put where those reads are contiguous.
  Value stored = pin(builder.view(filter, shape, [](const Exprs &at) { return at; }));
  return pin(builder.map({getShape(weights)[0], shape[2], shape[3]}, [&](Body &body) {
    const Exprs &at = body.getPosition();
    Value sum;
    for (int64_t tap = 0; tap < taps * taps; ++tap) {
      Value term =
          body.op<arith::MulFOp>(body.read(weights, {at[0], tap / taps, tap % taps}),
                                 body.read(stored, {tap / taps, tap % taps, at[1], at[2]}));
      sum = sum ? body.op<arith::AddFOp>(sum, term) : term;
    }
    return sum;
  }));
}

void useWinograd(ConvOp conv, int64_t tile) {
  Builder builder(conv);
  ArrayRef<Expr> result = conv.getType().getShape();
  Exprs squares{(tile + 2) * (tile + 2), result[0], ceilDiv(result[1], tile),
                ceilDiv(result[2], tile), getShape(conv.getInput()).back()};
  Value filter = transformFilter(builder, conv.getFilter(), tile);
  Value input = WinogradInputOp::create(builder, TensorType::get(squares, builder.getF32Type()),
                                        conv.getInput(), tile, conv.getPadding());
  Value products = builder.dot(input, filter);
  replace(conv, WinogradOutputOp::create(builder, conv.getType(), products, tile).getResult());
}

class UseWinogradPass : public TargetedPass<UseWinogradPass> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(UseWinogradPass)
  static constexpr llvm::StringLiteral name = "use-winograd";
  static constexpr llvm::StringLiteral summary = "Do 3x3 convolutions in fewer multiplications";

  void runOnOperation() override {
    std::optional<Target> target = getTarget();
    if (!target)
      return;
    mlir::Block &block = getOperation().front();
    Constants constants(block);
    schedule::Estimator likely(getSignature(getOperation()));
    for (ConvOp conv : llvm::filter_to_vector(getAllOps<ConvOp>(block), [&](ConvOp candidate) {
           return constants.contains(candidate.getFilter());
         })) {
      if (!schedule::fitsWinograd(conv))
        note({conv}, "direct: it is not a plain 3x3 convolution in float32");
      else if (int64_t tile =
                   agreeOnPacking(conv.getFilter(), "winograd",
                                  schedule::chooseWinogradTile(conv, *target, likely).value_or(0)))
        rewrite(conv, "use-winograd", [&] { useWinograd(conv, tile); });
    }
  }
};

} // namespace

std::unique_ptr<mlir::Pass> createUseWinogradPass(const Target &target) {
  return UseWinogradPass::create(target);
}

} // namespace tencast::passes
