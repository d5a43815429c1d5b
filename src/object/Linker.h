// Running LLD in this process, with no file on a disk.
#pragma once

#include "support/Error.h"

#include "lld/Common/Driver.h"
#include "llvm/ADT/STLFunctionalExtras.h"

#include <string>
#include <vector>

namespace tencast::object {

/// Gives the command line, from the program's name on, which tells LLD the flavour.
using LinkerCommand = llvm::function_ref<std::vector<std::string>(const std::string &objectPath,
                                                                  const std::string &outputPath)>;

/// Links `object`, and returns the output. LLD exits if the object is malformed. Thread-safe.
Expected<std::string> runLinker(lld::DriverDef driver, llvm::StringRef object,
                                LinkerCommand command);

} // namespace tencast::object
