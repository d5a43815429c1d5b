// Makes the observers, in the order that they need.
#include "debug/ObserverSet.h"

#include "debug/Debugger.h"
#include "debug/Dumper.h"
#include "debug/Reproducer.h"
#include "debug/Trace.h"
#include "support/Overwrites.h"

#include "mlir/Support/Timing.h"

namespace tencast::debug {
namespace {

/// `--mlir-timing`. MLIR prints the table when this is destroyed.
class Timer : public driver::Observer {
public:
  explicit Timer(bool isSorted) {
    using Mode = mlir::DefaultTimingManager::DisplayMode;
    manager.setDisplayMode(isSorted ? Mode::List : Mode::Tree);
    manager.setEnabled(true);
    total = manager.getRootScope();
  }

  void beforePass(mlir::Pass *pass, Operation *) override { beforeStep(pass->getArgument()); }
  void afterPass(mlir::Pass *, Operation *, driver::Outcome outcome) override {
    afterStep(outcome);
  }
  void beforeStep(StringRef name) override { current = total.nest(name); }
  void afterStep(driver::Outcome) override { current.stop(); }

private:
  mlir::DefaultTimingManager manager;
  mlir::TimingScope total;
  mlir::TimingScope current;
};

} // namespace

Expected<std::unique_ptr<ObserverSet>> ObserverSet::create(Settings given, char **argv) {
  std::unique_ptr<ObserverSet> tools(new ObserverSet(std::move(given)));
  const Settings &settings = tools->settings;
  tools->reproducer = tools->add(std::make_unique<Reproducer>(settings));
  TENCAST_TRY(std::unique_ptr<RewriteCounter> counter,
              RewriteCounter::create(settings.counters, settings.skippedRewrites));
  const RewriteCounter &numbers = *counter;
  if (!settings.counters.empty() || !settings.skippedRewrites.empty() || !settings.topics.empty() ||
      settings.hasDebuggerHook)
    tools->counter = tools->add(std::move(counter));
  if (getRerun())
    return tools;

  handleCrashes(argv, settings.crashReproducer, settings.optionFlags,
                /*printsStack=*/settings.runsReproducer);
  if (settings.runsReproducer && settings.crashReproducer.empty())
    stopReproducing();
  if (!settings.topics.empty())
    tools->tracer = tools->add(std::make_unique<Tracer>(settings, numbers));
  if (settings.hasDebuggerHook)
    tools->add(createDebuggerHook(numbers));
  if (Dumper::isWanted(settings))
    tools->dumper = tools->add(std::make_unique<Dumper>(settings));
  // Last, so that printing is not timed.
  if (settings.isTimed)
    tools->add(std::make_unique<Timer>(settings.timingDisplay == "list"));
  return tools;
}

driver::Observers ObserverSet::getObservers() const {
  driver::Observers pointers;
  for (const auto &observer : observers)
    pointers.push_back(observer.get());
  return pointers;
}

bool ObserverSet::writesFiles() const {
  return !settings.treeFolder.empty() || !settings.pipelineReproducer.empty() ||
         !settings.crashReproducer.empty();
}

Error ObserverSet::checkOutputs(ArrayRef<std::string> inputs,
                                std::vector<std::string> outputs) const {
  for (const std::string &path : {settings.pipelineReproducer, settings.crashReproducer})
    if (!path.empty())
      outputs.push_back(path);
  TENCAST_CHECK(checkOverwrites(inputs, outputs));
  return dumper ? dumper->checkTree(inputs, outputs) : Error::success();
}

Error ObserverSet::finish() {
  if (counter)
    for (const std::string &flag : counter->listUnmatched())
      llvm::errs() << "warning: " << flag << " matched nothing\n";
  TENCAST_CHECK(reproducer->checkGenerated());
  if (dumper)
    TENCAST_CHECK(dumper->takeError());
  return tracer ? tracer->checkNodesWereSeen() : Error::success();
}

void ObserverSet::explainFailure() {
  if (reproducer->hasFailed())
    leaveReproducer();
}

} // namespace tencast::debug
