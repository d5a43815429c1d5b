// The `tencast` command: runs one subcommand, and turns its outcome into an exit status.
#include "CommandLine.h"
#include "Mlgo.h"

#include <csignal>
#include <iostream>
#include <optional>

namespace {

using namespace tencast;

constexpr int badInput = 1;
constexpr int faultFound = 1;
constexpr int badUsage = 2;

class Invocation {
public:
  int run(int argc, char **argv) {
    try {
      tools::startPythonStep(argc, argv);
      tools::Action action = commandLine.parse(argc, argv);
      startDebugger(argv);
      api::Verdict result = action(arguments);
      if (!(std::cout << result.text << std::flush))
        return fail("cannot write to standard output", badInput);
      debugger->finish();
      return result.hasFault ? faultFound : 0;
    } catch (const CLI::Success &request) {
      return commandLine.answer(request);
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
  void startDebugger(char **argv) {
    try {
      arguments.debugger =
          &debugger.emplace(arguments.debugFlags, argv, arguments.options, arguments.entries);
    } catch (const api::Error &error) {
      throw tools::UsageError(error.what());
    }
    // The line of progress would run through what they print.
    arguments.showsProgress = arguments.debugFlags.empty();
    arguments.runsReproducer = debugger->runsReproducer();
  }

  int fail(const char *message, int status) {
    std::cerr << "error: " << message << '\n';
    if (debugger)
      debugger->explainFailure();
    if (status == badUsage)
      std::cerr << "See `" << commandLine.getHelpCommand() << "`.\n";
    return status;
  }

  tools::Arguments arguments;
  tools::CommandLine commandLine{arguments};
  std::optional<api::Debugger> debugger;
};

} // namespace

int main(int argc, char **argv) {
  std::signal(SIGXFSZ, SIG_IGN); // A limit on file sizes then gives an error, as a full disk does.
  return Invocation().run(argc, argv);
}
