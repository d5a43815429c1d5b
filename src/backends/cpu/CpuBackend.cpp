// Hands the pipeline this back end's passes.
#include "backends/cpu/CpuBackend.h"

#include "backends/cpu/ProgramPasses.h"
#include "backends/cpu/passes/Passes.h"
#include "backends/cpu/schedule/Machine.h"
#include "backends/cpu/schedule/Schedules.h"
#include "passes/Windows.h"
#include "passes/fixed/UseFixedPoint.h"

namespace tencast::cpu {
namespace {

class CpuBackend final : public Backend {
public:
  CpuBackend(Target target, Options options)
      : target(std::move(target)), options(std::move(options)) {}

  bool runsOnHost() const override { return true; }

  void addArithmeticPasses(PassList &passes) const override {
    // First, so that types and layouts are chosen for the runs of a window, and not for all of it.
    passes.add(passes::createSlideWindowsPass());
    // With vectors, floats requantise about as fast as integers do.
    passes.add(passes::createUseFixedPointPass(getMathInstructions(target).floatBits == 0),
               Machine(target).isSmall());
    passes.add(createUseIntegersPass(target));
  }

  void addAlgorithmPasses(PassList &passes) const override {
    // First, so that the algorithms are chosen for one item.
    passes.add(createSplitBatchPass());
    passes.add(createSplitReductionsPass());
    passes.add(createSplitFourierPass(target));
    passes.add(createUseWinogradPass(target), options.usesWinograd);
  }

  std::unique_ptr<mlir::Pass> createSchedulePass() const override {
    return cpu::createSchedulePass(target);
  }

  std::unique_ptr<mlir::Pass> createFusePass() const override { return cpu::createFusePass(); }

  void addStagePasses(PassList &passes) const override {
    passes.add(createFuseBandsPass(target));
    passes.add(createFuseSiblingsPass());
    passes.add(passes::createKeepRingsPass());
  }

  std::unique_ptr<mlir::Pass> createScheduleKernelsPass() const override {
    return cpu::createScheduleKernelsPass(target);
  }

  void addCodePasses(PassList &passes, bool announcesCalls) const override {
    passes.add(createEmitKernelsPass(target, announcesCalls));
    passes.add(codegen::createExpandMathPass(getMathInstructions(target)));
    passes.add(native::createLowerToLLVMPass());
  }

  Error finish(mlir::ModuleOp code, native::Module &object) const override {
    return object.add(code, target);
  }

private:
  Target target;
  Options options;
};

} // namespace

std::unique_ptr<Backend> createBackend(const Target &target, const Options &options) {
  return std::make_unique<CpuBackend>(target, options);
}

void registerDialect(mlir::DialectRegistry &registry) { registry.insert<CpuDialect>(); }

} // namespace tencast::cpu
