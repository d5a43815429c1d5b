// What all of our passes have in common.
#pragma once

#include "graph/Graph.h"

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

} // namespace tencast::graph
