// Runs passes, and keeps their first error.
#include "driver/CompilerContext.h"

#include "driver/Pipeline.h"
#include "driver/Progress.h"
#include "graph/Pass.h"
#include "support/Interruption.h"

#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"

namespace tencast::driver {
namespace {

/// Marks the IR after each pass. Added last, it does so before any observer looks.
class ProgressMarker : public mlir::PassInstrumentation {
public:
  void runAfterPass(mlir::Pass *pass, Operation *op) override {
    if (auto label = labels.find(pass); label != labels.end())
      setProgress(op, label->second);
  }

  llvm::DenseMap<mlir::Pass *, std::string> labels;
};

class InterruptionCheck : public mlir::PassInstrumentation {
public:
  void runBeforePass(mlir::Pass *pass, Operation *) override {
    if (isInterrupted())
      signalPassFailure(pass);
  }
};

} // namespace

std::string formatDiagnostic(const mlir::Diagnostic &diagnostic) {
  if (std::vector nodes = graph::getSourceNodes(diagnostic.getLocation()); !nodes.empty())
    return "node '" + nodes.front() + "': " + diagnostic.str();
  if (auto place = dyn_cast<mlir::FileLineColLoc>(diagnostic.getLocation()))
    return llvm::formatv("line {0}: {1}", place.getLine(), diagnostic.str());
  return diagnostic.str();
}

CompilerContext::CompilerContext(Observers observers)
    : MLIRContext(Threading::DISABLED), observers(std::move(observers)) {
  mlir::DialectRegistry registry;
  registerDialects(registry);
  appendDialectRegistry(registry);
  loadDialect<graph::GraphDialect>();
  printOpOnDiagnostic(false);
  getDiagEngine().registerHandler([this](mlir::Diagnostic &diagnostic) {
    if (diagnostic.getSeverity() != mlir::DiagnosticSeverity::Error || !message.empty())
      return;
    message = formatDiagnostic(diagnostic);
    blame = graph::blamesInput(diagnostic) ? Outcome::BadInput : Outcome::InternalError;
  });
}

Error CompilerContext::takeError() {
  return llvm::createStringError(message.empty() ? "a pass failed" : std::exchange(message, {}));
}

Error CompilerContext::run(mlir::ModuleOp module, PassList list, bool verify) {
  mlir::PassManager passes(this, mlir::ModuleOp::getOperationName(),
                           mlir::OpPassManager::Nesting::Implicit);
  passes.enableVerifier(verify);
  auto marker = std::make_unique<ProgressMarker>();
  for (auto &[label, pass] : list.items) {
    if (!pass)
      continue;
    if (!label.empty())
      marker->labels[pass.get()] = label;
    passes.addPass(std::move(pass));
  }
  return run(module, passes, std::move(marker));
}

Error CompilerContext::run(mlir::ModuleOp module, StringRef pipeline) {
  registerPasses();
  std::string problem;
  llvm::raw_string_ostream stream(problem);
  mlir::FailureOr<mlir::OpPassManager> parsed = mlir::parsePassPipeline(pipeline, stream);
  if (failed(parsed))
    return makeError("cannot read the pipeline: {0}", StringRef(problem).trim());
  mlir::PassManager passes(this);
  static_cast<mlir::OpPassManager &>(passes) = std::move(*parsed);
  return run(module, passes, std::make_unique<ProgressMarker>());
}

Error CompilerContext::run(mlir::ModuleOp module, mlir::PassManager &passes,
                           std::unique_ptr<mlir::PassInstrumentation> marker) {
  attach(observers, passes, [this] { return blame; });
  passes.addInstrumentation(std::move(marker));
  passes.addInstrumentation(std::make_unique<InterruptionCheck>());
  if (succeeded(passes.run(module)))
    return Error::success();
  TENCAST_CHECK(checkInterruption());
  if (blame == Outcome::BadInput || StringRef(message).contains(internalError))
    return takeError();
  return withContext(internalError, takeError());
}

Error runStep(const Observers &observers, StringRef name, Outcome blame,
              llvm::function_ref<Error()> work) {
  TENCAST_CHECK(checkInterruption());
  for (Observer *observer : observers)
    observer->beforeStep(name);
  Error error = work();
  for (Observer *observer : llvm::reverse(observers))
    observer->afterStep(error ? blame : Outcome::Success);
  return blame == Outcome::InternalError ? withContext(internalError, std::move(error))
                                         : std::move(error);
}

} // namespace tencast::driver
