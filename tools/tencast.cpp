// The `tencast` command: its flags, its help and its exit statuses.
#include "Commands.h"
#include "Mlgo.h"
#include "api/Api.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include <csignal>
#include <iostream>
#include <optional>

namespace {

using namespace tencast;
using tools::Arguments;

constexpr int badInput = 1;
constexpr int faultFound = 1;
constexpr int badUsage = 2;

class CommandLine {
public:
  CommandLine() {
    app.footer(
        "Example:\n  tencast compile model.onnx -o out\n\n"
        "The exit status is 1 for bad input or a fault that was found, and 2 for bad usage.");
    app.set_version_flag("--version", std::string("tencast ") + api::getVersion());
    app.add_flag_callback(
        "--lldb-script", [] { throw CLI::CallForVersion(api::getLldbScript(), 0); },
        "Print the path of the commands and formatters for LLDB");
    app.require_subcommand(0, 1);

    addCompileCommand();

    addCommand("run", "Run a model or a bundle once", "model.onnx --input x=x.npy -o out.npz",
               tools::run);
    addModelOrBundle();
    addSessionFlags();
    addText("-o", arguments.destination, "FILE", "A .npz file for the outputs");
    addDebugFlags();

    addCommand("bench", "Measure latency; inputs that are not given are made up",
               "model.onnx --dim seq=128 --threads 1", tools::bench);
    addModelOrBundle();
    addSessionFlags();
    addRunsFlag();
    addJsonFlag();
    addDebugFlags();

    addCommand("calibrate", "Record the ranges of a float model's values, for --quantize",
               "model.onnx --inputs samples.npz -o profile.json", tools::calibrate);
    command->add_option("MODEL", arguments.model, "An ONNX or StableHLO file")->required();
    addText("--inputs", arguments.inputs, "FILE",
            "An array for each input, with the samples along its first axis")
        ->required();
    addText("-o", arguments.destination, "FILE", "The profile")->required();
    addShapeFlags();
    addFloatNodeFlag();
    addThreadsFlag();

    addCommand("profile", "Measure each kernel against this machine's limits",
               "model.onnx --threads 1 --html profile.html", tools::profile);
    addModel();
    addInputFlag();
    addThreadsFlag();
    addRunsFlag();
    addText("--trace", arguments.trace, "FILE", "Write a trace for Perfetto, with a lane a thread");
    addText("--html", arguments.page, "FILE",
            "Write a page with the graph, a roofline and the memory");
    addJsonFlag();
    addDebugFlags();

    addCommand("inspect", "Show inputs, outputs, free dimensions, operators, kernels and memory",
               "model.onnx --json", tools::inspect);
    addModelOrBundle();
    addTargetFlags();
    addMemoryFlags();
    addJsonFlag();
    addDebugFlags();

    addCommand("plan", "Place buffers in memory, and print their table with a column of offsets",
               "buffers.csv > placed.csv", tools::plan);
    command->add_option("FILE", arguments.table, "A CSV file with the columns id,lower,upper,size")
        ->required();

    addDebugCommands();
    addMlgoCommands();
  }

  int run(int argc, char **argv) {
    try {
      tools::startPythonStep(argc, argv);
      app.parse(getWords(argc, argv));
      if (!action)
        throw tools::UsageError(
            "give a command: compile, run, bench, calibrate, profile, inspect, plan, "
            "explain, check, bisect, reduce or mlgo");
      if (!entryNames.empty())
        groupByEntry(*app.get_subcommand("compile"));
      startDebugger(argv);
      api::Verdict result = action(arguments);
      if (!(std::cout << result.text << std::flush))
        return fail("cannot write to standard output", badInput);
      debugger->finish();
      return result.hasFault ? faultFound : 0;
    } catch (const CLI::Success &request) {
      return app.exit(request);
    } catch (const CLI::Error &error) {
      return fail(error.what(), badUsage);
    } catch (const tools::UsageError &error) {
      return fail(error.what(), badUsage);
    } catch (const std::bad_alloc &) {
      return fail("out of memory", badInput);
    } catch (const std::exception &error) {
      return fail(error.what(), badInput);
    }
  }

private:
  /// Backwards, as CLI11 takes them. MLIR's users write its flags with one dash too.
  static std::vector<std::string> getWords(int argc, char **argv) {
    std::vector<std::string> words(argv + 1, argv + argc);
    for (const api::DebugFlag &flag : api::listDebugFlags())
      for (std::string &word : words)
        if (word.substr(0, word.find('=')) == std::string("-") + flag.name)
          word.insert(0, "-");
    std::ranges::reverse(words);
    return words;
  }

  void startDebugger(char **argv) {
    try {
      arguments.debugger = &debugger.emplace(debugFlags, argv);
    } catch (const api::Error &error) {
      throw tools::UsageError(error.what());
    }
    // The line of progress would run through what they print.
    arguments.showsProgress = debugFlags.empty();
    arguments.runsReproducer = debugger->runsReproducer();
  }

  int fail(const char *message, int status) {
    std::cerr << "error: " << message << '\n';
    if (debugger)
      debugger->explainFailure();
    if (status == badUsage) {
      std::vector<CLI::App *> chosen = app.get_subcommands();
      std::cerr << "See `tencast " << (chosen.empty() ? "" : chosen[0]->get_name() + " ")
                << "--help`.\n";
    }
    return status;
  }

  void addCompileCommand() {
    addCommand("compile", "Compile models to an object file, C and C++ headers, and weights",
               "model.onnx -o out --dim seq=1..512", tools::compile);
    api::Files &files = arguments.files;
    command->add_option("MODEL", arguments.models,
                        "An ONNX or StableHLO file; several get an entry point each");
    addText("-o", files.folder, "DIR", "The folder for the bundle");
    addText("--name", files.name, "NAME", "Names files and symbols (default: the file's stem)");
    addShapeFlags();
    addText(
        "--entry", entryNames, "NAME[=MODEL]",
        "Start an entry point; the four flags above, --quantize and --keep-float are its own if "
        "they follow it");
    addAlgorithmFlags();
    addTargetFlags();
    addMemoryFlags();
    command->add_flag("--contiguous", files.isContiguous, "Lay the three regions out as one block");
    command->add_flag("--embed-weights", files.embedsWeights, "Put the weights in the object");
    command->add_flag("--flush-denormals", files.flushesDenormals, "Treat denormals as zero");
    command->add_flag("--shared", files.withShared, "Also write libNAME.so");
    command->add_flag("--static", files.withStatic, "Also write libNAME.a");
    addText("--emit", files.listings, "KIND", "Also write NAME.ll or NAME.s")
        ->delimiter(',')
        ->check(CLI::IsMember({"llvm", "asm"}));
    addText("--api", files.api, "API", "Whose conventions the header follows")
        ->check(CLI::IsMember({"tencast", "glow-static", "glow-dynamic"}));
    command->add_flag("--with-pool", files.withPool, "Also write the thread pool's C source");
    addText("--depfile", files.depfile, "FILE",
            "Also write a rule for Make or Ninja, with every file that was read");
    addDebugFlags(/*takesReproducer=*/true);
  }

  void addDebugCommands() {
    addCommand("explain", "Show what each pass does to one node, down to its kernel",
               "model.onnx /layer1/conv/Conv", tools::explain);
    addModel();
    command->add_option("NODE", arguments.node, "The name of a node, or of a tensor that it gives")
        ->required();
    addDebugFlags();

    addCommand("check", "Compare each compiled kernel, and the outputs, with the interpreter",
               "model.onnx --input x=x.npy --expected out.npz", tools::check);
    addExperiment();
    addExpectedFlag();
    addDebugFlags();

    addCommand("bisect", "Find the pass, and the rewrite in it, that brings a fault",
               "model.onnx --input x=x.npy", tools::bisect);
    addExperiment();
    addExpectedFlag();
    addPositive("--timeout", arguments.seconds, "SECONDS",
                "When a trial counts as hung (default: 600)");

    addCommand("reduce", "Shrink a model while it still shows a failure",
               "model.onnx --mismatch -o small.onnx", tools::reduce);
    addExperiment();
    api::Reduction &reduction = arguments.reduction;
    addText("-o", reduction.output, "FILE", "The best model so far; its inputs go beside it")
        ->required();
    addPositive("--timeout", arguments.seconds, "SECONDS",
                "For each test (default: four times what the first took, and at least 10)");
    CLI::App *whole = command;
    command = command->add_option_group("Test");
    command->require_option(1);
    CLI::Option *script =
        addText("--test", reduction.script, "SCRIPT",
                "Gets a candidate's path, and exits with 0 if it is still interesting");
    // A script compiles as it likes, so these could not be heeded.
    for (const char *flag : {"--cpu", "--target", "--alias", "--no-memory-reuse", "--no-winograd",
                             "--regalloc", "--policy", "--tolerance"})
      script->excludes(whole->get_option(flag));
    command->add_flag("--crash", reduction.isCrash, "The same crash or internal error")
        ->excludes(whole->get_option("--tolerance"));
    command->add_flag("--mismatch")->description("The same difference from the interpreter");
  }

  void addMlgoCommands() {
    parent = app.add_subcommand("mlgo", "Train a register allocation policy, and give it to clang");
    api::PolicyExport &request = arguments.policyExport;
    auto addPlaceFlags = [&] {
      addText("-o", request.folder, "DIR", "Where the plugin's folder goes (default: the cache)");
      addText("--cpu", request.cpu, "CPU", "The CPU that the compiler runs on (default: native)");
    };
    addCommand("export",
               "Compile a policy into a plugin for clang, llc and lld, and print its path",
               "policy.onnx -o plugins", tools::exportPolicy);
    addText("POLICY", request.policy, "FILE", "What `tencast mlgo train` wrote")->required();
    addPlaceFlags();

    addCommand("flags", "Export a policy, and print the flags that make clang use it",
               "--arch aarch64", tools::getPolicyFlags);
    addText("--arch", request.architecture, "ARCH", "That of the code to compile")
        ->required()
        ->check(CLI::IsMember({"x86-64", "aarch64"}));
    addText("--policy", request.policy, "FILE", "The policy (default: the shipped one)");
    addText("--for", arguments.flagsTool, "TOOL",
            "clang, to compile and to link with lld (the default); compile, for clang with another "
            "linker; llc; or lld")
        ->check(CLI::IsMember({"clang", "compile", "llc", "lld"}).description(""));
    addPlaceFlags();
  }

  /// Moves each shape flag that follows an `--entry` to it.
  void groupByEntry(const CLI::App &compile) {
    using tools::ShapeFlags;
    static const std::map<std::string, std::vector<std::string> ShapeFlags::*> lists = {
        {"--dim", &ShapeFlags::dims},
        {"--shape", &ShapeFlags::shapes},
        {"--const", &ShapeFlags::constants},
        {"--output", &ShapeFlags::outputs},
        {"--quantize", &ShapeFlags::calibrations},
        {"--keep-float", &ShapeFlags::floatNodes}};
    ShapeFlags all = std::exchange(arguments.common, {});
    std::map<std::string, size_t> counts;
    for (const CLI::Option *option : compile.parse_order()) {
      std::string flag = option->get_name();
      ShapeFlags &own =
          arguments.entries.empty() ? arguments.common : arguments.entries.back().second;
      if (auto list = lists.find(flag); list != lists.end())
        (own.*list->second).push_back((all.*list->second).at(counts[flag]++));
      else if (flag == "--entry")
        arguments.entries.emplace_back(entryNames.at(counts[flag]++), ShapeFlags());
    }
  }

  /// The flags added after it are the new command's.
  template <typename Result>
  void addCommand(const std::string &name, const char *summary, const char *example,
                  Result (*run)(const Arguments &)) {
    command = parent->add_subcommand(name, summary);
    std::string words = parent == &app ? name : parent->get_name() + " " + name;
    command->footer("Example:\n  tencast " + words + " " + example);
    command->callback([this, run] {
      action = [run](const Arguments &given) { return api::Verdict{run(given)}; };
    });
  }

  template <typename Value>
  CLI::Option *addText(const char *flag, Value &value, const char *form, const char *help) {
    // One value each time, so that a flag that may repeat does not swallow the model's path.
    return command->add_option(flag, value, help)
        ->type_name(form)
        ->allow_extra_args(false)
        ->check([](const std::string &text) { return text.empty() ? "the value is empty" : ""; });
  }

  void addCount(const char *flag, int &value, const char *help) {
    command->add_option(flag, value, help)
        ->type_name("N")
        ->check(CLI::Range(0, std::numeric_limits<int>::max()).description(""));
  }

  void addPositive(const char *flag, double &value, const char *form, const char *help) {
    command->add_option(flag, value, help)->type_name(form)->check([](const std::string &text) {
      return std::strtod(text.c_str(), nullptr) > 0 ? "" : "the value must be above 0";
    });
  }

  void addModel() {
    command
        ->add_option("MODEL", arguments.model,
                     "An ONNX or StableHLO file, or a dump of the compiler's IR")
        ->required();
    addShapeFlags();
    addAlgorithmFlags();
    addTargetFlags();
    addMemoryFlags();
  }

  void addExperiment() {
    addModel();
    addInputFlag();
    addPositive("--tolerance", arguments.tolerance, "SHARE",
                "The relative error that is allowed (default: 1e-4)");
  }

  void addExpectedFlag() {
    addText("--expected", arguments.expected, "FILE", "The right outputs, given as inputs are");
  }

  void addDebugFlags(bool takesReproducer = false) {
    for (const api::DebugFlag &flag : api::listDebugFlags()) {
      std::string name = flag.name;
      if (name == "run-reproducer" && !takesReproducer)
        continue;
      auto record = [this, name](const std::string &value) {
        debugFlags.emplace_back(name, value);
      };
      CLI::Option *option = *flag.form ? command->add_option("--" + name)->type_name(flag.form)
                                       : command->add_flag("--" + name);
      option->description(flag.help)->take_all()->each(record)->group("Debugging");
    }
  }

  void addModelOrBundle() {
    command
        ->add_option("MODEL_OR_BUNDLE", arguments.model,
                     "An ONNX or StableHLO file, or a bundle's folder or .json file")
        ->required();
    addShapeFlags();
    addAlgorithmFlags();
  }

  void addAlgorithmFlags() {
    command->add_flag("--no-winograd", arguments.avoidsWinograd,
                      "Convolve directly: slower, with smaller weights and errors");
    addText("--quantize", arguments.common.calibrations, "PROFILE",
            "Multiply in int8, within the ranges that `tencast calibrate` recorded");
    addText("--weights", arguments.weights, "TYPE", "Quantise weights and embedding tables alone")
        ->check(CLI::IsMember({"int8", "int4"}));
    addText("--precision", arguments.precision, "TYPE", "bf16 rounds factors, and sums in float32")
        ->check(CLI::IsMember({"float32", "bf16"}));
    addFloatNodeFlag();
    addText("--regalloc", arguments.regalloc, "KIND",
            "Who evicts from registers: LLVM, a policy, or the better one for each kernel")
        ->check(CLI::IsMember({"default", "learned", "best"}));
    addText("--policy", arguments.policy, "FILE", "A policy in place of the shipped one");
  }

  void addFloatNodeFlag() {
    addText("--keep-float", arguments.common.floatNodes, "NODE",
            "Leave a node at the model's own precision; * matches any text");
  }

  void addShapeFlags() {
    addText("--dim", arguments.common.dims, "NAME=N",
            "Fix a free dimension, or bound it: seq=1..512");
    addText("--shape", arguments.common.shapes, "INPUT=SHAPE",
            "Set an input's shape: x=1x3x224x224");
    addText("--const", arguments.common.constants, "INPUT=VALUE",
            "Fix an input: sr=16000, size=1,3,8 or mask=mask.npy");
    addText("--output", arguments.common.outputs, "NAME",
            "Keep this output, and drop those not named");
  }

  void addTargetFlags() {
    addText("--cpu", arguments.cpu, "CPU",
            "LLVM's name, or several: x86-64-v3,x86-64-v4 (default: native)");
    addText("--target", arguments.triple, "TRIPLE",
            "Such as aarch64-linux-gnu (default: this one)");
  }

  void addMemoryFlags() {
    addText("--alias", arguments.aliases, "OUTPUT=INPUT",
            "Update an input in place, as state; * matches any text: 'present.*=past.*'");
    command->add_flag("--no-memory-reuse", arguments.keepsActivations,
                      "Keep every activation, for debugging");
  }

  void addInputFlag() {
    addText("--input", arguments.inputs, "NAME=FILE",
            "A .npy or .pb file; or, with no name, a .npz file");
  }

  void addSessionFlags() {
    addText("--entry", arguments.entry, "NAME", "Which entry point, of a bundle that has several");
    addInputFlag();
    addThreadsFlag();
  }

  void addThreadsFlag() {
    addCount("--threads", arguments.threads, "Threads (default: every CPU that may be used)");
  }

  void addRunsFlag() {
    addCount("--runs", arguments.runs, "Timed runs (default: a second's worth, and at least 10)");
  }

  void addJsonFlag() { command->add_flag("--json", arguments.json, "Print JSON"); }

  CLI::App app{"Tencast compiles ONNX models to native code.", "tencast"};
  CLI::App *parent = &app; ///< Of the commands that are being added.
  CLI::App *command = nullptr;
  Arguments arguments;
  std::vector<std::string> entryNames;
  std::vector<std::pair<std::string, std::string>> debugFlags;
  std::optional<api::Debugger> debugger;
  std::function<api::Verdict(const Arguments &)> action;
};

} // namespace

int main(int argc, char **argv) {
  std::signal(SIGXFSZ, SIG_IGN); // A limit on file sizes then gives an error, as a full disk does.
  return CommandLine().run(argc, argv);
}
