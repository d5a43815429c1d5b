// Hands the pipeline this back end's passes.
#include "backends/cuda/CudaBackend.h"

#include "backends/cuda/ProgramPasses.h"
#include "backends/cuda/passes/Passes.h"
#include "codegen/math/ExpandMath.h"

namespace tencast::cuda {
namespace {

class CudaBackend final : public Backend {
public:
  CudaBackend(Target host, const Gpu &gpu) : host(std::move(host)), gpu(gpu) {}

  bool runsOnHost() const override { return false; }

  void addArithmeticPasses(PassList &passes) const override {}

  void addAlgorithmPasses(PassList &passes) const override {
    passes.add(createSplitSumsPass(gpu));
    passes.add(createSplitOrderedPass(gpu));
    passes.add(createSplitProductsPass(gpu));
    passes.add(createSplitFourierPass());
  }

  std::unique_ptr<mlir::Pass> createSchedulePass() const override {
    return cuda::createSchedulePass(gpu);
  }

  std::unique_ptr<mlir::Pass> createFusePass() const override { return cuda::createFusePass(); }

  void addStagePasses(PassList &passes) const override { passes.add(createFuseSiblingsPass()); }

  std::unique_ptr<mlir::Pass> createScheduleKernelsPass() const override {
    return cuda::createScheduleKernelsPass(gpu);
  }

  void addCodePasses(PassList &passes, bool announcesCalls) const override {
    passes.add(createEmitKernelsPass(gpu, announcesCalls));
    passes.add(codegen::createExpandMathPass({.hasRounding = true, .convertsF16 = true}));
    passes.add(native::createLowerToLLVMPass());
    passes.add(createEmitPtxPass(gpu));
  }

  Error finish(mlir::ModuleOp code, native::Module &object) const override {
    return object.add(code, host);
  }

private:
  Target host;
  const Gpu &gpu;
};

} // namespace

std::unique_ptr<Backend> createBackend(const Target &host, const Gpu &gpu) {
  return std::make_unique<CudaBackend>(host, gpu);
}

} // namespace tencast::cuda
