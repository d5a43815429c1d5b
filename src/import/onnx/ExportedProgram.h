// PyTorch's .pt2 files, which PyTorch's own exporter turns into ONNX.
#pragma once

#include "import/Source.h"
#include "support/Error.h"

namespace tencast::onnx {

/// Null for any other file. Loading one may run code in it, so it must say by its name what it is:
/// bytes in memory and a renamed file never reach PyTorch.
Expected<std::unique_ptr<llvm::MemoryBuffer>>
convertExportedProgram(const importer::Source &source);

} // namespace tencast::onnx
