// The pass `split-fourier`: `passes::splitFourier`, with a CPU's numbers.
#include "passes/SplitFourier.h"

#include "backends/cpu/passes/Passes.h"
#include "backends/cpu/schedule/MachinePass.h"

namespace tencast::cpu {
namespace {

/// Without vectors, steps would only add code and tables.
constexpr passes::FourierRules scalarFourierRules{
    .vectorBytes = 0, .maxLength = 4096, .maxStepLength = 1024, .takesReal = true};

class SplitFourierPass : public MachinePass<SplitFourierPass> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(SplitFourierPass)
  static constexpr llvm::StringLiteral name = "split-fourier";
  static constexpr llvm::StringLiteral summary =
      "Make Fourier transforms of ones that fit a kernel";

  void runFor(const Machine &machine) {
    passes::splitFourier(
        getOperation(), machine.isSmall() ? scalarFourierRules
                                          : passes::FourierRules{.vectorBytes = machine.vectorBytes,
                                                                 .maxLength = 512,
                                                                 .maxStepLength = 256,
                                                                 .takesReal = true});
  }
};

} // namespace

std::unique_ptr<mlir::Pass> createSplitFourierPass(const Target &target) {
  return SplitFourierPass::create(target);
}

} // namespace tencast::cpu
