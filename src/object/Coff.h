// COFF, the object format of Windows. MSVC and MinGW share the code, and name its files
// differently.
#pragma once

#include "object/ObjectFormat.h"

#include <vector>

namespace tencast::object::coff {

const ObjectFormat &getMsvcFormat();
const ObjectFormat &getMingwFormat();

/// The names that an import library offers. Empty if `bytes` are anything else.
std::vector<std::string> listImports(llvm::StringRef bytes);

} // namespace tencast::object::coff
