// The pass `emit-object`.
#include "driver/EmitObjectPass.h"

#include "driver/Policies.h"
#include "object/EmitObject.h"
#include "options/Values.h"
#include "llvm/TargetedPass.h"

#include "llvm/Support/FileSystem.h"

namespace tencast::driver {
namespace {

class EmitObjectPass : public native::TargetedPass<EmitObjectPass, mlir::ModuleOp> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(EmitObjectPass)
  static constexpr llvm::StringLiteral name = "emit-object";
  static constexpr llvm::StringLiteral summary = "Compile with LLVM, and drop the object";

  EmitObjectPass() = default;
  EmitObjectPass(const EmitObjectPass &other) : TargetedPass(other) {}

  void getDependentDialects(mlir::DialectRegistry &registry) const override {
    native::registerDialects(registry);
  }

  void runOnOperation() override {
    if (std::optional<Target> target = getTarget())
      fails(emit(*target));
  }

  Option<std::string> regalloc{*this, "regalloc",
                               llvm::cl::desc("As `tencast compile --regalloc`")};
  Option<std::string> policy{*this, "policy-file", llvm::cl::desc("As `tencast compile --policy`")};

private:
  Error emit(const Target &target) {
    Options options{.regalloc = regalloc, .policy = {policy}};
    TENCAST_CHECK(loadOptions(options));
    Expected<native::Module> code = native::Module::create(target);
    TENCAST_CHECK(withContext(internalError, code.takeError()));
    TENCAST_CHECK(usePolicy(options, target, *code));
    TENCAST_CHECK(withContext(internalError, code->add(getOperation(), target)));
    return withContext(internalError, object::emit(std::move(*code)).takeError());
  }
};

} // namespace

std::unique_ptr<mlir::Pass> createEmitObjectPass(const Target &target, const Options &options) {
  std::unique_ptr<EmitObjectPass> pass = EmitObjectPass::create(target);
  pass->regalloc = options.regalloc;
  llvm::SmallString<256> policy(options.policy.path);
  if (!policy.empty())
    std::ignore = llvm::sys::fs::make_absolute(policy);
  pass->policy = std::string(policy);
  return pass;
}

} // namespace tencast::driver
