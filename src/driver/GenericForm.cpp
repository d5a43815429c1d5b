// Runs to_generic_form.py.
#include "driver/GenericForm.h"

#include "import/stablehlo/Booleans.h"
#include "support/Descriptor.h"
#include "support/Files.h"

#include "llvm/Support/Process.h"
#include "llvm/Support/Program.h"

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
  std::string input = program.starts_with("ML\xefR")
                          ? program.str()
                          : stablehlo::encodeBooleans(program, stablehlo::BooleanEncoding::Bytes);
  std::vector<Descriptor> streams;
  std::vector<std::string> paths;
  for (StringRef content : std::array<StringRef, 3>{input}) {
    TENCAST_TRY(Descriptor stream, createMemoryFile(content));
    paths.push_back("/proc/self/fd/" + std::to_string(stream.get()));
    streams.push_back(std::move(stream));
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
