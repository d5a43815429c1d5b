// The steps of `tencast mlgo`.
#include "Mlgo.h"

#include <cstring>
#include <filesystem>
#include <fstream>
#include <unistd.h>

namespace tencast::tools {

std::string exportPolicy(const Arguments &arguments) {
  return api::exportPolicy(arguments.policyExport) + "\n";
}

std::string getPolicyFlags(const Arguments &arguments) {
  std::string plugin = api::exportPolicy(arguments.policyExport);
  // Build systems split flags at spaces, and clang splits those for the linker at commas.
  if (plugin.find_first_of(" \t\n,") != std::string::npos)
    throw api::Error("flags cannot hold the path '" + plugin +
                     "'; name a folder with no space or comma in -o");
  if (arguments.flagsTool == "llc")
    return "-load=" + plugin + "\n";
  if (arguments.flagsTool == "lld")
    return "-mllvm -load=" + plugin + "\n";
  std::string link =
      arguments.flagsTool == "compile" ? "" : " -fuse-ld=lld -Wl,-mllvm,-load=" + plugin;
  return "--start-no-unused-arguments -fplugin=" + plugin + link + " --end-no-unused-arguments\n";
}

void startPythonStep(int argc, char **argv) {
  std::string_view step = argc > 2 ? argv[2] : "";
  if (argc < 2 || argv[1] != std::string_view("mlgo") || step == "export" || step == "flags")
    return;

  // A build tree has the package beside its commands, and names the Python that it was built for.
  std::string python = "python3";
  std::filesystem::path packages =
      std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() / "python";
  if (std::ifstream file(packages / "interpreter.txt"); file) {
    std::getline(file, python);
    const char *others = std::getenv("PYTHONPATH");
    setenv("PYTHONPATH", (packages.string() + (others ? std::string(":") + others : "")).c_str(),
           1);
  }
  if (const char *named = std::getenv("TENCAST_PYTHON"); named && *named)
    python = named;

  std::vector<const char *> words = {python.c_str(), "-m", "tencast.mlgo"};
  words.insert(words.end(), argv + 2, argv + argc + 1);
  execvp(words.front(), const_cast<char **>(words.data()));
  throw api::Error("cannot start '" + python + "': " + std::strerror(errno) +
                   "; name a Python that has tencast[mlgo] in TENCAST_PYTHON");
}

} // namespace tencast::tools
