// Declares each subcommand with the flags that are its own. Those of the options come from their
// table, through OptionFlags.h.
#include "CommandLine.h"

#include "Commands.h"
#include "Mlgo.h"
#include "OptionFlags.h"

namespace tencast::tools {

CommandLine::CommandLine(Arguments &arguments) : arguments(arguments) {
  app.footer("Example:\n  tencast compile model.onnx -o out\n\n"
             "The exit status is 1 for bad input or a fault that was found, and 2 for bad usage.");
  app.set_version_flag("--version", std::string("tencast ") + api::getVersion());
  app.add_flag_callback(
      "--lldb-script", [] { throw CLI::CallForVersion(api::getLldbScript(), 0); },
      "Print the path of the commands and formatters for LLDB");
  app.require_subcommand(0, 1);

  addCompileCommand();
  addRunningCommands();
  addInspectingCommands();
  addDebugCommands();
  addReduceCommand();
  addMlgoCommands();
}

Action CommandLine::parse(int argc, char **argv) {
  // MLIR's users write its flags with one dash too.
  std::vector<std::string> words(argv + 1, argv + argc);
  for (const api::DebugFlag &flag : api::listDebugFlags())
    for (std::string &word : words)
      if (word.substr(0, word.find('=')) == std::string("-") + flag.name)
        word.insert(0, "-");
  std::ranges::reverse(words); // CLI11 takes them backwards.
  app.parse(std::move(words));
  if (!action)
    throw UsageError("give a command: compile, run, bench, calibrate, profile, inspect, plan, "
                     "explain, check, bisect, reduce or mlgo");
  return action;
}

std::string CommandLine::getHelpCommand() const {
  std::vector<CLI::App *> chosen = app.get_subcommands();
  return "tencast " + (chosen.empty() ? "" : chosen[0]->get_name() + " ") + "--help";
}

template <typename Result>
void CommandLine::addCommand(const std::string &name, const char *summary, const char *example,
                             Result (*run)(const Arguments &)) {
  command = parent->add_subcommand(name, summary);
  std::string words = parent == &app ? name : parent->get_name() + " " + name;
  command->footer("Example:\n  tencast " + words + " " + example);
  command->callback([this, chosen = command, run] {
    readOptionFlags(*chosen, arguments);
    action = [run](const Arguments &given) { return api::Verdict{run(given)}; };
  });
}

template <typename Value>
CLI::Option *CommandLine::addText(const char *flag, Value &value, const char *form,
                                  const std::string &help) {
  return takeText(command->add_option(flag, value, help), form);
}

void CommandLine::addCompileCommand() {
  addCommand("compile", "Compile models to an object file, C and C++ headers, and weights",
             "model.onnx -o out --dim seq=1..512", compile);
  api::Files &files = arguments.files;
  command->add_option(
      "MODEL", arguments.models,
      "An ONNX, TFLite or StableHLO file, or a dump of the compiler's IR; several get an "
      "entry point each");
  addText("-o", files.folder, "DIR",
          "The folder for the bundle; required, unless --run-reproducer is given");
  addText("--name", files.name, "NAME",
          "Names the files and the symbols (default: the stem of the first model's file)");
  std::string ownFlags;
  for (const OptionRow &row : api::listOptions())
    if (row.isPerEntry)
      ownFlags += (ownFlags.empty() ? "" : ", ") + row.flag;
  addText("--entry", entryNames, "NAME[=MODEL]",
          "Start an entry point. After it, these flags apply to it alone: " + ownFlags);
  command->add_flag(
      "--contiguous", files.isContiguous,
      "Lay the weights, the inputs and outputs, and the activations out as one block");
  command->add_flag("--embed-weights", files.embedsWeights,
                    "Put the weights in the object, and not in a file of their own");
  command->add_flag("--flush-denormals", files.flushesDenormals,
                    "Treat denormals as zero during a call");
  command->add_flag("--shared", files.withShared,
                    "Also write a shared library, such as libNAME.so");
  command->add_flag("--static", files.withStatic, "Also write a static library, such as libNAME.a");
  addText("--emit", files.listings, "KIND",
          "Also write NAME.ll, NAME.s or a GPU's NAME.ptx; several, as in llvm,asm")
      ->delimiter(',')
      ->check(CLI::IsMember({"llvm", "asm", "ptx"}));
  addText("--api", files.api, "API", "Whose conventions the header follows (default: tencast)")
      ->check(CLI::IsMember({"tencast", "glow-static", "glow-dynamic"}));
  command->add_flag("--with-pool", files.withPool, "Also write the thread pool's C source");
  addText("--depfile", files.depfile, "FILE",
          "Also write a rule for Make or Ninja, with every file that was read");
  addSharedFlags();
}

void CommandLine::addRunningCommands() {
  addCommand("run", "Run a model or a bundle once, and print the first values of each output",
             "model.onnx --input x=x.npy -o out.npz", run);
  addModelOrBundle();
  addInputFlag(/*isOptional=*/false);
  addText("-o", arguments.destination, "FILE",
          "Save the outputs in a .npz file, or the only output in a .npy file");
  addSharedFlags();

  addCommand("bench", "Measure the latency of a model or a bundle",
             "model.onnx --dim seq=128 --threads 1", bench);
  addModelOrBundle();
  addInputFlag(/*isOptional=*/true);
  addRunsFlag("Timed runs (default: a second's worth, and at least 10)");
  addJsonFlag();
  addSharedFlags();

  addCommand("calibrate", "Record the ranges of a float model's values, for --quantize",
             "model.onnx --inputs samples.npz -o profile.json", calibrate);
  command->add_option("MODEL", arguments.model, "An ONNX, TFLite or StableHLO file")->required();
  addText("--inputs", arguments.inputs, "[NAME=]FILE",
          "An array for each input, with the samples along its first axis: a .npz file of all, or "
          "a .npy or .pb file of one")
      ->required();
  addText("-o", arguments.destination, "FILE", "Write the profile to this JSON file")->required();
  addOptionFlags(*command);

  addCommand("profile", "Measure each kernel against this machine's limits",
             "model.onnx --threads 1 --html profile.html", profile);
  addModel();
  addInputFlag(/*isOptional=*/true);
  addRunsFlag("Timed runs (default: a second's worth, from 10 to 2000)");
  addText("--trace", arguments.trace, "FILE",
          "Write a trace for Perfetto, with a lane for each thread");
  addText("--html", arguments.page, "FILE",
          "Write a page with the graph, a roofline and the memory");
  command->add_flag("--calls", arguments.listsCalls,
                    "List every call in order, and not the heaviest kernels");
  addJsonFlag();
  addSharedFlags();
}

void CommandLine::addInspectingCommands() {
  addCommand("inspect", "Show inputs, outputs, free dimensions, operators, kernels and memory",
             "model.onnx --json", inspect);
  addModelOrBundle();
  addJsonFlag();
  addSharedFlags();

  addCommand("plan", "Place buffers in memory, and print their table with a column of offsets",
             "buffers.csv > placed.csv", plan);
  command->add_option("FILE", arguments.table, "A CSV file with the columns id,lower,upper,size")
      ->required();

  addCommand("explain", "Show what each pass does to one node, down to its kernel",
             "model.onnx /layer1/conv/Conv", explain);
  addModel();
  command->add_option("NODE", arguments.node, "The name of a node, or of one of its outputs")
      ->required();
  addSharedFlags();
}

void CommandLine::addDebugCommands() {
  addCommand("check", "Compare each compiled kernel, and the outputs, with the interpreter",
             "model.onnx --input x=x.npy --expected out.npz", check);
  addExperiment();
  addExpectedFlag();
  addSharedFlags();

  addCommand("bisect", "Find the pass, and the rewrite in it, that causes a crash or wrong outputs",
             "model.onnx --input x=x.npy", bisect);
  addExperiment();
  addExpectedFlag();
  addPositive("--timeout", arguments.seconds, "SECONDS",
              "When a compilation and its run count as hung (default: 600)");
  addOptionFlags(*command);
}

void CommandLine::addReduceCommand() {
  addCommand("reduce", "Shrink a model while it still shows a failure",
             "model.onnx --mismatch -o small.onnx", reduce);
  addExperiment();
  api::Reduction &reduction = arguments.reduction;
  addText("-o", reduction.output, "FILE",
          "The smallest model so far: ONNX for ONNX, and otherwise MLIR. Its inputs go beside it, "
          "in NAME.inputs.npz")
      ->required();
  addPositive("--timeout", arguments.seconds, "SECONDS",
              "For each test (default: 600 for the first; then four times what that took, and at "
              "least 10)");
  addOptionFlags(*command);

  CLI::App *whole = command;
  command = command->add_option_group("Test");
  command->require_option(1);
  CLI::Option *script = addText("--test", reduction.script, "SCRIPT",
                                "A script or a shell command, which gets a candidate's path, and "
                                "exits with 0 if that still shows the failure");
  for (const OptionRow &row : api::listOptions()) {
    CLI::Option *flag = whole->get_option_no_throw(row.flag);
    // A script compiles as it likes, so these could not be heeded.
    if (flag && row.group == OptionRow::Code)
      script->excludes(flag);
    // These are taken only to tell the user what to do instead, so the help leaves them out.
    if (flag && row.group == OptionRow::Precision)
      flag->group("");
  }
  script->excludes(whole->get_option("--tolerance"));
  command->add_flag("--crash", reduction.isCrash, "Keep the same crash or internal error")
      ->excludes(whole->get_option("--tolerance"));
  command->add_flag("--mismatch")->description("Keep the same difference from the interpreter");
}

void CommandLine::addMlgoCommands() {
  parent = app.add_subcommand("mlgo", "Train a register allocation policy, and give it to clang");
  api::PolicyExport &request = arguments.policyExport;
  auto addPlaceFlags = [&] {
    addText("-o", request.folder, "DIR", "Where the plugin's folder goes (default: the cache)");
    addText("--cpu", request.cpu, "CPU", "The CPU that the compiler runs on (default: native)");
  };
  addCommand("export", "Compile a policy into a plugin for clang, llc and lld, and print its path",
             "policy.onnx -o plugins", exportPolicy);
  addText("POLICY", request.policy, "FILE", "What `tencast mlgo train` wrote")->required();
  addPlaceFlags();

  addCommand("flags", "Export a policy, and print the flags that make clang, llc or lld use it",
             "--arch aarch64", getPolicyFlags);
  addText("--arch", request.architecture, "ARCH", "The architecture of the code to compile")
      ->required()
      ->check(CLI::IsMember({"x86-64", "aarch64"}));
  addText("--policy", request.policy, "FILE", "The policy (default: the shipped one)");
  addText("--for", arguments.flagsTool, "TOOL",
          "clang, to compile and to link with lld (the default); compile, for clang with another "
          "linker; llc; or lld")
      ->check(CLI::IsMember({"clang", "compile", "llc", "lld"}).description(""));
  addPlaceFlags();
}

void CommandLine::addPositive(const char *flag, double &value, const char *form, const char *help) {
  command->add_option(flag, value, help)->type_name(form)->check([](const std::string &text) {
    return std::strtod(text.c_str(), nullptr) > 0 ? "" : "the value must be above 0";
  });
}

void CommandLine::addModel() {
  command
      ->add_option("MODEL", arguments.model,
                   "An ONNX, TFLite or StableHLO file, or a dump of the compiler's IR")
      ->required();
}

void CommandLine::addModelOrBundle() {
  command
      ->add_option(
          "MODEL_OR_BUNDLE", arguments.model,
          "An ONNX, TFLite or StableHLO file, a dump of the compiler's IR, or a bundle's folder or "
          ".json file")
      ->required();
}

void CommandLine::addExperiment() {
  addModel();
  addInputFlag(/*isOptional=*/true);
  addPositive("--tolerance", arguments.tolerance, "SHARE",
              "The relative error that is allowed (default: 1e-4)");
}

void CommandLine::addInputFlag(bool isOptional) {
  addText("--input", arguments.inputs, "[NAME=]FILE",
          std::string("An input from a .npy, .npz or .pb file; with no NAME, all that the file "
                      "holds") +
              (isOptional ? ". Inputs that are not given are made up" : ""));
}

void CommandLine::addExpectedFlag() {
  addText("--expected", arguments.expected, "[NAME=]FILE",
          "The right outputs, in the same form as --input");
}

void CommandLine::addRunsFlag(const char *help) {
  takeCount(command->add_option("--runs", arguments.runs, help), "N");
}

void CommandLine::addJsonFlag() { command->add_flag("--json", arguments.json, "Print JSON"); }

void CommandLine::addSharedFlags() {
  addOptionFlags(*command);
  for (const api::DebugFlag &flag : api::listDebugFlags()) {
    std::string name = flag.name;
    if (name == "run-reproducer" && command->get_name() != "compile")
      continue;
    auto record = [this, name](const std::string &value) {
      arguments.debugFlags.emplace_back(name, value);
    };
    CLI::Option *option = *flag.form ? command->add_option("--" + name)->type_name(flag.form)
                                     : command->add_flag("--" + name);
    option->description(flag.help)->take_all()->each(record)->group("Debugging");
  }
}

} // namespace tencast::tools
