// `tencast explain`: what each pass did to one source node.
#pragma once

#include "driver/Compiler.h"

namespace tencast::debug {

/// `node` is the name of a node, or of a tensor that one gives.
Expected<std::string> explain(const driver::EntryPoint &point, driver::CompileOptions options,
                              llvm::StringRef node);

} // namespace tencast::debug
