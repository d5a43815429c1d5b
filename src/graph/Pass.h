// What all of our passes have in common.
#pragma once

#include "graph/Graph.h"
#include "llvm/Target.h"

#include "mlir/Pass/Pass.h"

namespace tencast::graph {

inline bool blamesInput(mlir::Diagnostic &diagnostic) { return !diagnostic.getMetadata().empty(); }

/// `Derived` has the static strings `name` and `summary`.
template <typename Derived, typename Op = mlir::func::FuncOp>
class Pass : public mlir::PassWrapper<Derived, mlir::OperationPass<Op>> {
public:
  StringRef getArgument() const final { return Derived::name; }
  StringRef getName() const final { return Derived::name; }
  StringRef getDescription() const final { return Derived::summary; }

protected:
  /// Reports a failure as a diagnostic, and says whether there was one. It counts as the input's
  /// fault unless it starts with `internalError`. Any other diagnostic of a pass is the compiler's.
  bool fails(Error error) {
    if (!error)
      return false;
    std::string message = llvm::toString(std::move(error));
    mlir::InFlightDiagnostic report = mlir::emitError(this->getOperation().getLoc(), message);
    if (!StringRef(message).starts_with(internalError))
      report.getUnderlyingDiagnostic()->getMetadata().emplace_back(1);
    this->signalPassFailure();
    return true;
  }
};

/// A pass with a target among its options, so that a printed pipeline runs again.
template <typename Derived, typename Op = mlir::func::FuncOp>
class TargetedPass : public Pass<Derived, Op> {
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
  TargetedPass(const TargetedPass &other) : Pass<Derived, Op>(other) {}

  std::optional<Target> getTarget() {
    Expected<Target> target = Target::get(triple, cpu);
    return this->fails(target.takeError()) ? std::nullopt : std::optional(*target);
  }

private:
  mlir::Pass::Option<std::string> triple{*this, "triple", llvm::cl::desc("The target's triple")};
  mlir::Pass::Option<std::string> cpu{*this, "cpu", llvm::cl::desc("The target's CPU")};
};

} // namespace tencast::graph
