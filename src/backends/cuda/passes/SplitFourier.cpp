// The pass `cuda-split-fourier`: `passes::splitFourier`, with a GPU's numbers.
#include "passes/SplitFourier.h"

#include "backends/cuda/passes/Passes.h"
#include "graph/Pass.h"

namespace tencast::cuda {
namespace {

/// A thread holds a whole line. In float64, 16 points take 64 of its 255 registers, and 31 half.
constexpr passes::FourierRules fourierRules{
    .vectorBytes = 0, .maxLength = 16, .maxPrime = 31, .takesReal = false};

class SplitFourierPass : public graph::Pass<SplitFourierPass> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(SplitFourierPass)
  static constexpr llvm::StringLiteral name = "cuda-split-fourier";
  static constexpr llvm::StringLiteral summary =
      "Make Fourier transforms of ones that fit a thread";

  void runOnOperation() override { passes::splitFourier(getOperation(), fourierRules); }
};

} // namespace

std::unique_ptr<mlir::Pass> createSplitFourierPass() {
  return std::make_unique<SplitFourierPass>();
}

} // namespace tencast::cuda
