// Runs a script whose streams are files in memory.
#include "import/Python.h"

#include "support/Descriptor.h"
#include "support/Files.h"

#include "llvm/Support/Process.h"
#include "llvm/Support/Program.h"

namespace tencast::importer {

static std::string &getPython() {
  static std::string python = "python3";
  return python;
}

void setPython(std::string path) { getPython() = std::move(path); }

Expected<std::unique_ptr<llvm::MemoryBuffer>>
runPython(llvm::StringRef script, llvm::StringRef input, ExplainScript explain) {
  namespace sys = llvm::sys;
  // The standard streams. They hold the model's weights, so they are files in memory.
  std::vector<Descriptor> streams;
  std::vector<std::string> paths;
  for (llvm::StringRef content : std::array<llvm::StringRef, 3>{input}) {
    TENCAST_TRY(Descriptor stream, createMemoryFile(content));
    paths.push_back("/proc/self/fd/" + std::to_string(stream.get()));
    streams.push_back(std::move(stream));
  }

  std::string python = sys::Process::GetEnv("TENCAST_PYTHON").value_or(getPython());
  llvm::ErrorOr<std::string> found = python.empty()
                                         ? std::make_error_code(std::errc::invalid_argument)
                                         : sys::findProgramByName(python);
  // `-c` would import modules from the current folder, which may have come with the model.
  std::string code = ("import sys; sys.path[:] = filter(None, sys.path)\n" + script).str();
  if (found && sys::ExecuteAndWait(*found, {*found, "-c", code}, std::nullopt,
                                   {paths[0], paths[1], paths[2]}) == 0)
    return mapFile(paths[1]);

  TENCAST_TRY(auto log, mapFile(paths[2]));
  llvm::StringRef text = log->getBuffer().trim();
  // What follows Python's traceback is the exception.
  llvm::StringRef cause = text.substr(text.find('\n', text.rfind("\n  ") + 1)).trim();
  return explain(python, cause.starts_with("ModuleNotFoundError") ? "" : cause);
}

} // namespace tencast::importer
