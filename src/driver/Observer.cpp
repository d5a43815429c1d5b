// Connects observers to MLIR's instrumentation and to its one handler of actions.
#include "driver/Observer.h"

#include "mlir/IR/Action.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassManager.h"

namespace tencast::driver {
namespace {

class Relay : public mlir::PassInstrumentation {
public:
  Relay(Observers observers, std::function<Outcome()> getFailure)
      : observers(std::move(observers)), getFailure(std::move(getFailure)) {}

  void runBeforePass(mlir::Pass *pass, mlir::Operation *op) override {
    if (!isAdaptor(pass))
      for (Observer *observer : observers)
        observer->beforePass(pass, op);
  }
  void runAfterPass(mlir::Pass *pass, mlir::Operation *op) override {
    finish(pass, op, Outcome::Success);
  }
  void runAfterPassFailed(mlir::Pass *pass, mlir::Operation *op) override {
    finish(pass, op, getFailure());
  }

private:
  void finish(mlir::Pass *pass, mlir::Operation *op, Outcome outcome) {
    if (!isAdaptor(pass))
      for (Observer *observer : llvm::reverse(observers))
        observer->afterPass(pass, op, outcome);
  }

  Observers observers;
  std::function<Outcome()> getFailure;
};

void handle(llvm::ArrayRef<Observer *> handlers, const mlir::tracing::Action &action,
            llvm::function_ref<void()> run) {
  if (handlers.empty())
    return run();
  handlers.front()->handle(action, [&] { handle(handlers.drop_front(), action, run); });
}

} // namespace

void attach(const Observers &observers, mlir::PassManager &passes,
            std::function<Outcome()> getFailure) {
  passes.addInstrumentation(std::make_unique<Relay>(observers, std::move(getFailure)));
  Observers handlers;
  llvm::copy_if(observers, std::back_inserter(handlers), std::mem_fn(&Observer::handlesActions));
  if (!handlers.empty())
    passes.getContext()->registerActionHandler(
        [handlers](llvm::function_ref<void()> run, const mlir::tracing::Action &action) {
          handle(handlers, action, run);
        });
}

bool isAdaptor(const mlir::Pass *pass) { return pass->getArgument().empty(); }

std::string formatPass(mlir::Pass *pass) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  pass->printAsTextualPipeline(stream);
  return text;
}

std::string formatPipeline(const mlir::OpPassManager &passes) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  passes.printAsTextualPipeline(stream);
  return text;
}

} // namespace tencast::driver
