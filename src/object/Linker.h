// Running LLD in this process.
#pragma once

#include "support/Error.h"

#include "lld/Common/Driver.h"

#include <string>
#include <vector>

namespace tencast::object {

/// Links `objects` with no file on a disk, and returns the output. `command` starts with the
/// program's name, which tells LLD the flavour, and this adds the paths. LLD exits if an object is
/// malformed. Thread-safe.
Expected<std::string> runLinker(lld::DriverDef driver, llvm::ArrayRef<llvm::StringRef> objects,
                                std::vector<std::string> command);

/// For a flavour that writes several files, or records their names. It links in a private temporary
/// folder, and returns the content of `outputs`, which are names in it. `getCommand` is given the
/// paths of the object and of the outputs, and must name them all itself.
Expected<std::vector<std::string>> runLinkerInFolder(
    lld::DriverDef driver, llvm::StringRef object, llvm::ArrayRef<std::string> outputs,
    llvm::function_ref<std::vector<std::string>(const std::string &, llvm::ArrayRef<std::string>)>
        getCommand);

} // namespace tencast::object
