// Finds the options for lower precision that change nothing in a model.
#pragma once

#include "driver/Compiler.h"

namespace tencast::driver {

/// A warning for each such option that none of the entry points has a layer for. They all have the
/// same options. It imports them once more, since their code may come from the cache.
std::vector<std::string> describeUnheededPrecision(llvm::ArrayRef<EntryPoint> points);

} // namespace tencast::driver
