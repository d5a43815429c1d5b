// The pass `emit-object`.
#include "graph/Pass.h"
#include "llvm/Module.h"

namespace tencast::native {
namespace {

class EmitObjectPass : public graph::TargetedPass<EmitObjectPass, mlir::ModuleOp> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(EmitObjectPass)
  static constexpr llvm::StringLiteral name = "emit-object";
  static constexpr llvm::StringLiteral summary = "Compile with LLVM, and drop the object";

  void getDependentDialects(mlir::DialectRegistry &registry) const override {
    registerDialects(registry);
  }

  void runOnOperation() override {
    if (std::optional<Target> target = getTarget())
      fails(withContext(internalError, emitObject(getOperation(), *target).takeError()));
  }
};

} // namespace

std::unique_ptr<mlir::Pass> createEmitObjectPass(const Target &target) {
  return EmitObjectPass::create(target);
}

} // namespace tencast::native
