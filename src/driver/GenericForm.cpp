// Runs to_generic_form.py.
#include "driver/GenericForm.h"

#include "import/stablehlo/Booleans.h"
#include "support/Files.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/Errno.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/Program.h"

#include <sys/mman.h>
#include <unistd.h>

namespace tencast::driver {

namespace sys = llvm::sys;
using llvm::StringRef;

static std::string &getPython() {
  static std::string python = "python3";
  return python;
}

void setPython(std::string path) { getPython() = std::move(path); }

Expected<std::unique_ptr<llvm::MemoryBuffer>> convertToGenericForm(StringRef program) {
  // The standard streams. They hold the model's weights, so they are files in memory.
  std::array<std::string, 3> paths;
  llvm::SmallVector<int, 3> descriptors;
  llvm::scope_exit closeAll([&] { llvm::for_each(descriptors, close); });
  for (std::string &path : paths) {
    int descriptor = memfd_create("stablehlo", MFD_CLOEXEC);
    if (descriptor < 0)
      return makeError("cannot create a file in memory: {0}", sys::StrError());
    descriptors.push_back(descriptor);
    path = "/proc/self/fd/" + std::to_string(descriptor);
  }
  llvm::raw_fd_ostream input(descriptors[0], /*shouldClose=*/false);
  if (program.starts_with("ML\xefR"))
    input << program;
  else
    input << stablehlo::encodeBooleans(program, stablehlo::BooleanEncoding::Bytes);
  input.flush();
  if (std::error_code error = input.error()) {
    input.clear_error();
    return makeError("cannot write a file in memory: {0}", error.message());
  }

  std::string python = sys::Process::GetEnv("TENCAST_PYTHON").value_or(getPython());
  llvm::ErrorOr<std::string> found = python.empty()
                                         ? std::make_error_code(std::errc::invalid_argument)
                                         : sys::findProgramByName(python);
  if (found && sys::ExecuteAndWait(*found, {*found, "-c", converterScript}, std::nullopt,
                                   {paths[0], paths[1], paths[2]}) == 0)
    return mapFile(paths[1]);

  TENCAST_TRY(auto log, mapFile(paths[2]));
  StringRef text = log->getBuffer().trim();
  // What follows Python's traceback is the exception.
  StringRef cause = text.substr(text.find('\n', text.rfind("\n  ") + 1)).trim();
  if (!cause.empty() && !cause.starts_with("ModuleNotFoundError"))
    return makeError("jaxlib cannot read this StableHLO: {0}", cause);
  return makeError(
      "this is StableHLO's pretty form or its bytecode, and '{0}' has no JAX to convert it. "
      "Install tencast[jax], name a Python that has JAX in TENCAST_PYTHON, or write the generic "
      "form with "
      "`stablehlo-opt --mlir-print-op-generic`, for bytecode after `stablehlo-translate "
      "--deserialize`",
      python);
}

} // namespace tencast::driver
