// The base of the passes that depend on a target.
#pragma once

#include "graph/Pass.h"
#include "llvm/Target.h"

namespace tencast::native {

/// A pass with a target among its options, so that a printed pipeline runs again.
template <typename Derived, typename Op = mlir::func::FuncOp>
class TargetedPass : public graph::Pass<Derived, Op> {
public:
  static std::unique_ptr<Derived> create(const Target &target) {
    const Target &host = Target::getHost();
    auto pass = std::make_unique<Derived>();
    pass->triple = target.triple;
    pass->cpu = target.cpu == host.cpu && target.features == host.features ? "native" : target.cpu;
    return pass;
  }

protected:
  TargetedPass() = default;
  /// MLIR copies the options' values itself.
  TargetedPass(const TargetedPass &other) : graph::Pass<Derived, Op>(other) {}

  std::optional<Target> getTarget() {
    Expected<Target> target = Target::get(triple, cpu);
    return this->fails(target.takeError()) ? std::nullopt : std::optional(*target);
  }

private:
  mlir::Pass::Option<std::string> triple{*this, "triple", llvm::cl::desc("The target's triple")};
  mlir::Pass::Option<std::string> cpu{*this, "cpu", llvm::cl::desc("The target's CPU")};
};

} // namespace tencast::native
