// The commands that debug a model, and the flags that debug any command.
#include "api/Convert.h"
#include "api/EntryPoints.h"
#include "api/Paths.h"
#include "bundle/Names.h"
#include "debug/Bisect.h"
#include "debug/Check.h"
#include "debug/Child.h"
#include "debug/Explain.h"
#include "debug/ObserverSet.h"
#include "debug/Reproducer.h"
#include "debug/profile/Profile.h"
#include "debug/reduce/Cases.h"
#include "debug/reduce/Reduce.h"
#include "driver/Dump.h"
#include "driver/ModelFile.h"

#include "debug/Calibrate.h"
#include "options/Calibration.h"
#include "options/TensorRanges.h"
#include "options/Values.h"
#include "support/Shell.h"
#include "llvm/Support/Path.h"
#include "llvm/TargetParser/Triple.h"

namespace tencast::api {
namespace {

/// For one compilation and run of a bisection.
constexpr double defaultSeconds = 600;
/// Ten times the usual error of sums in float16, which the interpreter does not imitate.
constexpr double halfSumsTolerance = 1e-2;

template <typename T>
T unwrapFor(const driver::ModelFile &model, Expected<T> value) {
  check(model.explain(value.takeError()));
  return std::move(*value);
}

driver::ModelFile openOnlyModel(const std::string &path, const CommandOptions &options) {
  if (bundle::isBundlePath(path))
    check(makeError("{0}: a bundle holds no IR; give the model that it was compiled from", path));
  return openModel(path, options);
}

/// Kernels get the names that `tencast compile` gives them.
driver::CompileOptions getSettings(const std::string &path, const CommandOptions &options) {
  driver::CompileOptions settings =
      getCompileOptions(bundle::getBundleName(llvm::sys::path::stem(path)), options);
  if (settings.targets.size() > 1)
    check(makeError("--cpu {0}: this command takes one CPU", options.cpu));
  return settings;
}

CommandOptions onDevice(CommandOptions options, Expected<std::string> device) {
  options.device = unwrap(std::move(device));
  return options;
}

/// As `findDevice`, for a command whose children run the model: a driver does not survive a fork.
Expected<std::string> findDeviceForChildren(const std::string &device) {
  if (device == "cpu")
    return device;
  auto find = [&]() -> Expected<debug::ChildOutput> {
    TENCAST_TRY(std::string found, findDevice(device));
    return debug::ChildOutput{found};
  };
  TENCAST_TRY(debug::ChildResult child, debug::runInChild(find, defaultSeconds));
  if (child.kind != debug::ChildResult::Success)
    return llvm::createStringError(child.output.text);
  return child.output.text;
}

debug::Tolerance getTolerance(const Experiment &experiment, const CommandOptions &options) {
  if (experiment.tolerance > 0)
    return {experiment.tolerance};
  bool mayAddHalves = options.precision == "f16" && options.device == "cpu" &&
                      llvm::Triple(Target::getHost().triple).isAArch64();
  return mayAddHalves ? debug::Tolerance{halfSumsTolerance} : debug::Tolerance();
}

debug::Workload getWorkload(const driver::ModelFile &model, const Experiment &experiment,
                            const CommandOptions &options) {
  driver::EntryPoint point = getEntryPoint(model, options);
  if (experiment.inputs.empty())
    addDefaultDims(model, point.importOptions);
  return unwrapFor(model, debug::Workload::create(point.source, point.importOptions,
                                                  getSettings(experiment.path, options),
                                                  toNamed(experiment.inputs)));
}

template <typename Investigate>
Verdict investigate(const Experiment &experiment, const CommandOptions &options, Investigate run) {
  driver::ModelFile model = openOnlyModel(experiment.path, options);
  debug::Workload workload = getWorkload(model, experiment, options);
  // A child process must not take the lock of the progress line.
  workload.options.progress = nullptr;
  getProgress(options)("comparing");
  debug::Verdict verdict =
      unwrapFor(model, run(workload, debug::Expectation{toNamed(experiment.expected),
                                                        getTolerance(experiment, options)}));
  return {verdict.text, verdict.hasFault};
}

debug::Settings recordOptions(debug::Settings settings, const tencast::Options &options,
                              llvm::ArrayRef<std::pair<std::string, tencast::Options>> entries) {
  settings.optionFlags = formatFlags(options);
  for (const auto &[text, own] : entries)
    settings.entryFlags += " --entry " + quoteForShell(text) + formatFlags(own);
  return settings;
}

} // namespace

std::vector<DebugFlag> listDebugFlags() {
  std::vector<DebugFlag> flags;
  for (const debug::Flag &flag : debug::getFlags())
    flags.push_back({flag.name, flag.form, flag.help});
  return flags;
}

Debugger::Debugger(const std::vector<std::pair<std::string, std::string>> &flags, char **argv,
                   const tencast::Options &options,
                   const std::vector<std::pair<std::string, tencast::Options>> &entries)
    : tools(unwrap(debug::ObserverSet::create(
          recordOptions(unwrap(debug::parseFlags(flags)), options, entries), argv))) {}

Debugger::~Debugger() = default;

bool Debugger::runsReproducer() const { return tools->getSettings().runsReproducer; }
void Debugger::finish() { check(tools->finish()); }
void Debugger::explainFailure() { tools->explainFailure(); }

std::string explain(const std::string &path, const std::string &node,
                    const CommandOptions &options) {
  driver::ModelFile model = openOnlyModel(path, options);
  return unwrapFor(model,
                   debug::explain(getEntryPoint(model, options), getSettings(path, options), node));
}

std::string runReproducer(const std::string &path, const CommandOptions &options) {
  driver::ModelFile model = openOnlyModel(path, options);
  importer::Source source = unwrap(model.getSource());
  if (!source.isDump())
    check(makeError("{0}: this is no reproducer: it is not MLIR", path));
  return unwrapFor(model, debug::runReproducer(source, getObservers(options)));
}

Verdict checkModel(const Experiment &experiment, const CommandOptions &options) {
  return investigate(experiment, onDevice(options, findDevice(options.device)), debug::check);
}

Verdict bisect(const Experiment &experiment, const CommandOptions &options) {
  return investigate(experiment, onDevice(options, findDeviceForChildren(options.device)),
                     [&](const debug::Workload &workload, const debug::Expectation &expectation) {
                       return debug::bisect(workload, expectation,
                                            experiment.seconds > 0 ? experiment.seconds
                                                                   : defaultSeconds);
                     });
}

std::string reduce(const Experiment &experiment, const Reduction &reduction,
                   const CommandOptions &options) {
  driver::ModelFile model = openOnlyModel(experiment.path, options);
  check(checkOutputs(options, listInputs(options.paths),
                     {reduction.output, debug::getInputsPath(reduction.output)}));
  importer::Source source = unwrap(model.getSource());
  ImportOptions importOptions = getImportOptions(options, &model);
  if (importOptions.precision.isLowered() || !options.floatNodes.empty())
    check(makeError("reduce takes no lower precision; give it a dump, in which that is applied"));
  if (!debug::hasOwnCase(source))
    source = unwrapFor(model, driver::toDump(source, std::exchange(importOptions, {})));
  if (llvm::StringRef extension = llvm::sys::path::extension(reduction.output);
      extension == (source.isDump() ? ".onnx" : ".mlir"))
    check(makeError("{0}: the result is {1}, as the model is", reduction.output,
                    source.isDump() ? "MLIR" : "ONNX"));
  check(checkReplaceable(reduction.output, source.isDump() ? ".mlir" : ".onnx"));
  bool isMismatch = reduction.script.empty() && !reduction.isCrash;
  std::vector<NamedTensor> inputs = toNamed(experiment.inputs);
  debug::Case::Ptr start = unwrapFor(
      model, source.isDump() ? debug::readIRCase(source, importOptions, inputs, isMismatch)
                             : debug::readOnnxCase(source, importOptions, inputs));

  // A crash of the compiler needs no GPU.
  Expected<std::string> device = findDeviceForChildren(options.device);
  if (!device && !isMismatch && !needsPresentDevice(options.device)) {
    llvm::consumeError(device.takeError());
    device = options.device;
  }
  debug::OracleOptions trial{importOptions.dims,
                             getSettings(experiment.path, onDevice(options, std::move(device))),
                             getTolerance(experiment, options)};
  trial.options.progress = nullptr;
  std::unique_ptr<debug::Oracle> oracle = !reduction.script.empty()
                                              ? debug::createScriptOracle(reduction.script)
                                          : reduction.isCrash ? debug::createCrashOracle(trial)
                                                              : debug::createMismatchOracle(trial);
  return unwrap(
      debug::reduce(std::move(start), *oracle,
                    {reduction.output, source.isDump(), experiment.seconds, getProgress(options)}));
}

std::string profile(const Experiment &experiment, const Profiling &profiling,
                    const CommandOptions &options) {
  driver::ModelFile model = openOnlyModel(experiment.path, options);
  debug::Workload workload =
      getWorkload(model, experiment, onDevice(options, findDevice(options.device)));
  if (options.device != "cpu" && options.threads > 0)
    options.warn("the option threads is ignored: the kernels run on the GPU");
  for (const std::string &dim : workload.madeUpDims)
    check(model.explain(
        makeError("the dimension '{0}' is free; pass {1}, or give an input that has it", dim,
                  bundle::formatDimFlag(dim, "N"))));

  // A path that cannot be written is refused before the work.
  std::vector<std::pair<StagedFile, std::string (*)(const debug::Profile &)>> files;
  for (const auto &[path, format] : {std::pair(profiling.tracePath, &debug::formatTrace),
                                     std::pair(profiling.pagePath, &debug::formatPage)}) {
    if (path.empty())
      continue;
    check(checkReplaceable(path, format == debug::formatPage ? ".html" : ".json"));
    files.emplace_back(unwrap(StagedFile::create(path)), format);
  }
  auto threads = options.device == "cpu" ? int32_t(workload.options.threads) : 1;
  debug::Profile result = unwrapFor(model, debug::profile(workload, threads, profiling.runs));
  for (auto &[file, format] : files)
    check(file.append(format(result)));
  for (auto &[file, format] : files)
    check(file.commit());
  return profiling.asJson ? debug::formatJson(result)
                          : debug::formatTable(result, profiling.listsCalls);
}

std::string calibrate(const Experiment &experiment, const std::string &output,
                      const CommandOptions &options) {
  driver::ModelFile model = openOnlyModel(experiment.path, options);
  check(checkReplaceable(output, ".json"));
  StagedFile file = unwrap(StagedFile::create(output));
  debug::Calibration found = unwrapFor(
      model, debug::calibrate(getEntryPoint(model, options), getSettings(experiment.path, options),
                              toNamed(experiment.inputs)));
  check(file.append(formatCalibration(found.layers, found.samples)));
  check(file.commit());
  return llvm::formatv("{0}: the ranges of {1} layers, over {2} samples\n", output,
                       llvm::count_if(found.layers, std::not_fn(isTensorRange)), found.samples);
}

std::string getLldbScript() {
  llvm::SmallString<128> path(debug::getToolPath("../share/lldb/tencast_lldb.py"));
  llvm::sys::path::remove_dots(path, /*remove_dot_dot=*/true);
  return std::string(path);
}

} // namespace tencast::api
