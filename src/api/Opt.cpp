// `tencast-opt`: MLIR's driver, with our dialects, our passes and our debugging flags.
#include "api/Paths.h"
#include "debug/ObserverSet.h"
#include "driver/Pipeline.h"
#include "driver/Progress.h"
#include "graph/Pass.h"
#include "support/Files.h"

#include "mlir/Pass/PassManager.h"
#include "mlir/Support/FileUtilities.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"

#include <sys/mman.h>
#include <unistd.h>

namespace tencast::api {
namespace {

constexpr const char *overview =
    "Runs Tencast's passes on its IR.\n\nExample:\n  tencast-opt --graph-to-program model.mlir\n\n"
    "Beside the flags below, it takes --debug-only=TOPIC, --debug-node=NODE, "
    "--skip-rewrites=NAME and\n--reproducer-weights, which `tencast compile --help` explains.\n";

/// These also shape the final output, or the way that MLIR reads the input.
bool isAlsoForMLIR(StringRef name) {
  return name.starts_with("mlir-elide-") || name == "run-reproducer" ||
         (name.starts_with("mlir-print-") && !name.starts_with("mlir-print-ir-"));
}

/// Moves our flags out of the command line. MLIR's timer stays, since it knows more of its driver.
std::vector<std::pair<std::string, std::string>> takeFlags(std::vector<char *> &arguments) {
  std::vector<std::pair<std::string, std::string>> flags;
  for (auto next = arguments.begin() + 1; next != arguments.end();) {
    StringRef word = *next;
    auto [name, value] = word.ltrim('-').split('=');
    const debug::Flag *flag = llvm::find_if(
        debug::getFlags(), [&](const debug::Flag &known) { return name == known.name; });
    auto first = next++;
    if (!word.starts_with("-") || flag == debug::getFlags().end() ||
        name.starts_with("mlir-timing"))
      continue;
    if (*flag->form && !word.contains('=') && next != arguments.end())
      value = *next++;
    flags.emplace_back(name, value);
    if (!isAlsoForMLIR(name))
      next = arguments.erase(first, next);
  }
  return flags;
}

/// The second run after a crash must be able to read it again.
void keepAsStandardInput(StringRef text) {
  int copy = memfd_create("input", MFD_CLOEXEC);
  if (copy < 0)
    return;
  llvm::raw_fd_ostream stream(copy, /*shouldClose=*/true);
  stream << text;
  dup2(copy, STDIN_FILENO);
}

/// Passes in any order leave the IR at no known place in the compiler's own pipeline.
struct ProgressEraser : driver::Observer {
  void afterPass(mlir::Pass *, Operation *op, driver::Outcome) override {
    driver::clearProgress(op);
  }
};

llvm::Error checkOptOutputs(const debug::ObserverSet &tools, llvm::ArrayRef<char *> arguments,
                            const mlir::MlirOptMainConfig &config, StringRef inputPath,
                            StringRef input, StringRef outputPath) {
  std::vector<std::string> inputs{inputPath == "-" ? "/dev/stdin" : inputPath.str(),
                                  config.getIrdlFile().str()};
  addNamedFiles(input, inputs);
  for (StringRef argument : arguments)
    addNamedFiles(argument, inputs);
  std::vector<std::string> outputs{
      outputPath.str(), config.getDebugConfig().getLogActionsTo().str(),
      config.getDebugConfig().getProfileActionsTo().str(), config.getRemarksOutputFile()};
  std::erase_if(outputs, [](StringRef path) {
    return llvm::is_contained<StringRef>({"", "-", "/dev/null"}, path);
  });
  return tools.checkOutputs(inputs, outputs);
}

int fail(const llvm::Twine &message) {
  llvm::errs() << "error: " << message << '\n';
  return EXIT_FAILURE;
}

} // namespace

int runOpt(int argc, char **argv) {
  std::vector<char *> arguments(argv, argv + argc);
  Expected<debug::Settings> settings = debug::parseFlags(takeFlags(arguments));
  if (!settings)
    return fail(llvm::toString(settings.takeError()));
  Expected<std::unique_ptr<debug::ObserverSet>> tools = debug::ObserverSet::create(*settings, argv);
  if (!tools)
    return fail(llvm::toString(tools.takeError()));

  mlir::DialectRegistry registry;
  driver::registerDialects(registry);
  driver::registerPasses();
  auto [inputPath, outputPath] =
      mlir::registerAndParseCLIOptions(int(arguments.size()), arguments.data(), overview, registry);
  const mlir::MlirOptMainConfig given = mlir::MlirOptMainConfig::createFromCLOptions();
  if (given.shouldListPasses() || given.shouldShowDialects())
    return mlir::asMainReturnCode(mlir::MlirOptMain(argc, argv, inputPath, outputPath, registry));

  std::string problem;
  std::unique_ptr<llvm::MemoryBuffer> input = mlir::openInputFile(inputPath, &problem);
  if (!input)
    return fail(problem);
  if (llvm::Error error =
          checkOptOutputs(**tools, arguments, given, inputPath, input->getBuffer(), outputPath))
    return fail(llvm::toString(std::move(error)));
  if (inputPath == "-")
    keepAsStandardInput(input->getBuffer());

  ProgressEraser eraser;
  driver::Observers observers = (*tools)->getObservers();
  observers.push_back(&eraser);
  auto blame = driver::Outcome::InternalError;
  mlir::MlirOptMainConfig config = given;
  config.setPassPipelineSetupFn([&](mlir::PassManager &passes) {
    if (failed(given.setupPassPipeline(passes)))
      return mlir::failure();
    // Actions are numbered in the order that they run.
    passes.getContext()->disableMultithreading();
    passes.getContext()->getDiagEngine().registerHandler([&](mlir::Diagnostic &diagnostic) {
      if (graph::blamesInput(diagnostic))
        blame = driver::Outcome::BadInput;
      return mlir::failure(); // MLIR's own handler prints it.
    });
    driver::attach(observers, passes, [&] { return blame; });
    for (driver::Observer *observer : observers)
      observer->startPipeline(driver::formatPipeline(passes));
    return mlir::success();
  });

  // A file is written only at the end. LLVM's own handlers, which would remove it after a signal,
  // would take the place of ours.
  std::string text;
  llvm::raw_string_ostream buffer(text);
  llvm::raw_ostream &output =
      outputPath == "-" ? llvm::outs() : static_cast<llvm::raw_ostream &>(buffer);
  if (failed(mlir::MlirOptMain(output, std::move(input), registry, config))) {
    if (!config.shouldVerifyDiagnostics())
      (*tools)->explainFailure();
    return EXIT_FAILURE;
  }
  bool isForFile = outputPath != "-" && outputPath != "/dev/null";
  if (llvm::Error error = llvm::joinErrors(
          isForFile ? writeFile(outputPath, {text}) : llvm::Error::success(), (*tools)->finish()))
    return fail(llvm::toString(std::move(error)));
  return EXIT_SUCCESS;
}

} // namespace tencast::api
