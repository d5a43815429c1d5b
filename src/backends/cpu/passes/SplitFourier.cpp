// The pass `split-fourier`: `passes::splitFourier`, with a CPU's numbers.
#include "passes/SplitFourier.h"

#include "backends/cpu/passes/Passes.h"
#include "backends/cpu/schedule/MachinePass.h"

namespace tencast::cpu {
namespace {

/// Two steps then reach a million points, and a vector of lines takes 128 kB at most. A third pass
/// through memory costs more than shorter lines would save.
constexpr int64_t maxVectorLength = 1024;
/// Without vectors, steps would only add code and tables.
constexpr int64_t maxScalarLength = 4096;

/// The table of a prime's butterfly grows with its square: these take 32 kB and 2 kB in float32.
constexpr int64_t maxVectorPrime = 127;
constexpr int64_t maxScalarPrime = 31;

class SplitFourierPass : public MachinePass<SplitFourierPass> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(SplitFourierPass)
  static constexpr llvm::StringLiteral name = "split-fourier";
  static constexpr llvm::StringLiteral summary =
      "Make Fourier transforms of ones that fit a kernel";

  void runFor(const Machine &machine) {
    passes::splitFourier(getOperation(),
                         {.vectorBytes = machine.isSmall() ? 0 : machine.vectorBytes,
                          .maxLength = machine.isSmall() ? maxScalarLength : maxVectorLength,
                          .maxPrime = machine.isSmall() ? maxScalarPrime : maxVectorPrime,
                          .takesReal = true});
  }
};

} // namespace

std::unique_ptr<mlir::Pass> createSplitFourierPass(const Target &target) {
  return SplitFourierPass::create(target);
}

} // namespace tencast::cpu
