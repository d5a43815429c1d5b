// How the debugging tools watch a compilation. The library itself prints nothing.
#pragma once

#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/ADT/StringRef.h"

#include <functional>
#include <string>
#include <vector>

namespace mlir {
class Operation;
class OpPassManager;
class Pass;
class PassManager;
namespace tracing {
class Action;
} // namespace tracing
} // namespace mlir

namespace tencast::driver {

enum class Outcome : uint8_t { Success, BadInput, InternalError };

/// Serves one thread.
class Observer {
public:
  virtual ~Observer() = default;

  /// Whether the JIT may take the code from its cache, and store it there.
  virtual bool allowsCache() const { return false; }
  /// The JIT starts to compile what `key` stands for.
  virtual void startCompilation(llvm::StringRef key) {}
  /// The passes that follow, on the module of the next one, make up this textual pipeline.
  virtual void startPipeline(llvm::StringRef pipeline) {}

  virtual void beforePass(mlir::Pass *pass, mlir::Operation *op) {}
  virtual void afterPass(mlir::Pass *pass, mlir::Operation *op, Outcome outcome) {}
  /// Both programs of an entry point have their memory planned.
  virtual void afterPlanning(mlir::Operation *module) {}

  /// Importing and LLVM's work are steps that no pass manager runs. `pass` on `module` would do the
  /// same as the step of its name, which starts later.
  virtual void foreseeStep(mlir::Pass *pass, mlir::Operation *module) {}
  virtual void beforeStep(llvm::StringRef name) {}
  virtual void afterStep(Outcome outcome) {}

  /// Handling actions slows the passes a little, so it must be asked for.
  virtual bool handlesActions() const { return false; }
  /// The action is skipped unless `run` is called. Later observers see it only then.
  virtual void handle(const mlir::tracing::Action &action, llvm::function_ref<void()> run) {
    run();
  }
};

using Observers = std::vector<Observer *>;

/// Shows the observers what `passes` runs, and the actions in its context. `getFailure` tells whose
/// fault it is that a pass failed.
void attach(const Observers &observers, mlir::PassManager &passes,
            std::function<Outcome()> getFailure);

/// Whether it is the pass with which MLIR runs a nested pipeline. Observers do not see that one.
bool isAdaptor(const mlir::Pass *pass);

/// As in `schedule{cpu=native triple=x86_64-pc-linux-gnu}`.
std::string formatPass(mlir::Pass *pass);
std::string formatPipeline(const mlir::OpPassManager &passes);

} // namespace tencast::driver
