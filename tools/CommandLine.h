// The subcommands of `tencast`, with their flags and their help.
#pragma once

#include "Arguments.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

namespace tencast::tools {

using Action = std::function<api::Verdict(const Arguments &)>;

class CommandLine {
public:
  explicit CommandLine(Arguments &arguments);

  /// Fills in the arguments, and returns the subcommand. Throws `CLI::Success` for a request such
  /// as `--help`, and `CLI::Error` or `UsageError` for bad usage.
  Action parse(int argc, char **argv);
  /// Prints what such a request asks for, and returns the exit status.
  int answer(const CLI::Success &request) const { return app.exit(request); }
  /// As in `tencast compile --help`, for the subcommand that was given.
  std::string getHelpCommand() const;

private:
  /// The flags added after it are the new command's.
  template <typename Result>
  void addCommand(const std::string &name, const char *summary, const char *example,
                  Result (*run)(const Arguments &));
  void addCompileCommand();
  void addRunningCommands();
  void addInspectingCommands();
  void addDebugCommands();
  void addReduceCommand();
  void addMlgoCommands();

  template <typename Value>
  CLI::Option *addText(const char *flag, Value &value, const char *form, const std::string &help);
  void addPositive(const char *flag, double &value, const char *form, const char *help);
  void addModel();
  void addModelOrBundle();
  void addExperiment();
  void addInputFlag(bool isOptional);
  void addExpectedFlag();
  void addRunsFlag(const char *help);
  void addJsonFlag();
  /// The flags of the options that the command takes, and then those for debugging.
  void addSharedFlags();

  Arguments &arguments;
  CLI::App app{"Tencast compiles ONNX and StableHLO models to native code.", "tencast"};
  CLI::App *parent = &app; ///< Of the commands that are being added.
  CLI::App *command = nullptr;
  std::vector<std::string> entryNames;
  Action action;
};

} // namespace tencast::tools
