// MLIR's context, as the compiler needs it.
#pragma once

#include "driver/Observer.h"
#include "passes/PassList.h"
#include "support/Error.h"

#include "mlir/IR/BuiltinOps.h"

namespace tencast::driver {

using Module = mlir::OwningOpRef<mlir::ModuleOp>;

/// Its text, after the source node or else the line that it is about.
std::string formatDiagnostic(const mlir::Diagnostic &diagnostic);

/// A context for one compilation, which turns MLIR's diagnostics into errors.
class CompilerContext : public mlir::MLIRContext {
public:
  explicit CompilerContext(Observers observers = {});

  /// Runs each pass on the module, or on the ops in it that are of the pass's kind.
  Error run(mlir::ModuleOp module, PassList passes, bool verify);
  /// Runs a pipeline that is given as text, and verifies after each pass.
  Error run(mlir::ModuleOp module, llvm::StringRef pipeline);
  /// The first error that MLIR has reported since the last call.
  Error takeError();

  const Observers observers;

private:
  Error run(mlir::ModuleOp module, mlir::PassManager &passes,
            std::unique_ptr<mlir::PassInstrumentation> marker);

  std::string message;
  Outcome blame = Outcome::InternalError;
};

/// Runs a step that observers know by `name`. A failure of it is put down to `blame`.
Error runStep(const Observers &observers, llvm::StringRef name, Outcome blame,
              llvm::function_ref<Error()> work);

} // namespace tencast::driver
