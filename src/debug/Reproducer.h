// Writing reproducers, and running them.
#pragma once

#include "debug/Crash.h"
#include "debug/Flags.h"
#include "driver/Import.h"
#include "driver/Observer.h"

#include "llvm/ADT/StringMap.h"

namespace tencast::debug {

/// Numbers the passes and steps, and tells the crash handler which is running. In a second run, it
/// writes the reproducer of the one that failed, and ends the process.
class Reproducer : public driver::Observer {
public:
  explicit Reproducer(const Settings &settings) : settings(settings), rerun(getRerun()) {}

  bool allowsCache() const override { return !rerun && settings.pipelineReproducer.empty(); }
  void startCompilation(llvm::StringRef key) override;
  void startPipeline(llvm::StringRef text) override;
  void beforePass(mlir::Pass *pass, mlir::Operation *op) override;
  void afterPass(mlir::Pass *, mlir::Operation *, driver::Outcome outcome) override {
    afterStep(outcome);
  }
  void foreseeStep(mlir::Pass *pass, mlir::Operation *module) override;
  void beforeStep(llvm::StringRef name) override;
  void afterStep(driver::Outcome outcome) override;

  /// Whether the last pass or step failed in a way that calls for a reproducer.
  bool hasFailed() const { return !getCrashSite().empty(); }
  /// Why `--mlir-generate-reproducer` has written nothing, if it has not.
  Error checkGenerated() const;

private:
  /// Returns the position that a second run should stop at if the pass fails.
  std::string count(mlir::Pass *pass, mlir::Operation *op);
  Error write(mlir::Operation *module, llvm::StringRef passes, llvm::StringRef path) const;

  const Settings &settings;
  std::optional<Rerun> rerun;
  std::string compilation;
  int64_t passCount = 0;
  std::string pipeline;
  std::string pipelinePosition; ///< Empty until its first pass comes.
  llvm::StringMap<std::string> stepPositions;
  std::optional<std::string> generationProblem; ///< Absent until it is tried.
};

/// Runs the pipeline that a reproducer holds, and returns the IR that it leaves.
Expected<std::string> runReproducer(const importer::Source &source,
                                    const driver::Observers &observers);

} // namespace tencast::debug
