// A reproducer is MLIR's: a module, with its pipeline in the resource `mlir_reproducer`.
#include "debug/Reproducer.h"

#include "debug/Text.h"
#include "driver/Dump.h"
#include "llvm/Target.h"

#include <sys/stat.h>
#include <unistd.h>

namespace tencast::debug {

void Reproducer::startCompilation(StringRef key) {
  compilation = key;
  passCount = 0;
  pipeline.clear();
  stepPositions.clear();
}

void Reproducer::startPipeline(StringRef text) {
  pipeline = text;
  pipelinePosition.clear();
}

Error Reproducer::write(Operation *module, StringRef passes, StringRef path) const {
  TextOptions options{.embedsWeights = settings.reproducesWeights, .pipeline = passes.str()};
  if (!settings.reproducesWeights)
    options.resourceLimit = 0;
  std::string heading = "// Replay this with `tencast-opt --run-reproducer`.\n";
  if (std::string flags = settings.optionFlags + settings.entryFlags; !flags.empty()) {
    // A name may hold what would end the comment.
    std::ranges::replace_if(flags, [](char c) { return c == '\n' || c == '\r'; }, '?');
    heading += "// The options were:" + flags + "\n";
  }
  if (passes.contains("cpu=native"))
    heading += "// The native CPU was " + Target::getHost().cpu + ".\n";
  return writeStandalone(module, options, heading, path);
}

std::string Reproducer::count(mlir::Pass *pass, Operation *op) {
  std::string position = compilation + ":" + std::to_string(passCount++);
  bool startsPipeline = !pipeline.empty() && pipelinePosition.empty();
  if (startsPipeline)
    pipelinePosition = position;
  if (startsPipeline && !rerun && !settings.pipelineReproducer.empty() && !generationProblem)
    generationProblem = llvm::toString(write(getRoot(op), pipeline, settings.pipelineReproducer));

  bool isWhole =
      !settings.crashReproducer.empty() && !settings.isReproducerLocal && !pipeline.empty();
  if (rerun && rerun->position == position) {
    std::string passes = driver::formatPass(pass);
    // Other modules beside it would get the pass too.
    Operation *module = op;
    for (; !isa<mlir::ModuleOp>(module) && module->getParentOp(); module = module->getParentOp())
      passes = llvm::formatv("{0}({1})", module->getName(), passes);
    passes = llvm::formatv("{0}({1})", module->getName(), passes);
    // Unless the user named the file, it lies in a folder that everyone can list.
    if (settings.crashReproducer.empty())
      umask(S_IRWXG | S_IRWXO);
    Error error =
        isWhole ? write(getRoot(op), pipeline, rerun->path) : write(module, passes, rerun->path);
    _exit(llvm::errorToBool(std::move(error)) ? 1 : rerunSucceeded);
  }
  return isWhole ? pipelinePosition : position;
}

void Reproducer::beforePass(mlir::Pass *pass, Operation *op) {
  setCrashSite(pass->getArgument(), count(pass, op));
}

void Reproducer::foreseeStep(mlir::Pass *pass, Operation *module) {
  stepPositions[pass->getArgument()] = count(pass, module);
}

void Reproducer::beforeStep(StringRef name) { setCrashSite(name, stepPositions.lookup(name)); }

void Reproducer::afterStep(driver::Outcome outcome) {
  if (outcome == driver::Outcome::Success ||
      (outcome == driver::Outcome::BadInput && settings.crashReproducer.empty()))
    setCrashSite("", "");
}

Error Reproducer::checkGenerated() const {
  if (settings.pipelineReproducer.empty() || generationProblem == "")
    return Error::success();
  return makeError("--mlir-generate-reproducer: {0}",
                   generationProblem.value_or("no pipeline started from a graph"));
}

Expected<std::string> runReproducer(const importer::Source &source,
                                    const driver::Observers &observers) {
  driver::CompilerContext context(observers);
  TENCAST_TRY(driver::Dump dump, driver::parseDump(context, source));
  if (dump.pipeline.empty())
    return makeError("this is no reproducer: it holds no pipeline");
  TENCAST_CHECK(context.run(*dump.module, dump.pipeline));
  std::string text;
  llvm::raw_string_ostream stream(text);
  TENCAST_CHECK(printStandalone(*dump.module, {}, stream));
  return text;
}

} // namespace tencast::debug
