// Runs python/tencast/_torch/pt2.py.
#include "import/onnx/ExportedProgram.h"

#include "import/Python.h"

namespace tencast::onnx {

Expected<std::unique_ptr<llvm::MemoryBuffer>>
convertExportedProgram(const importer::Source &source) {
  if (!source.path.ends_with(".pt2"))
    return nullptr;
  auto explain = [](llvm::StringRef python, llvm::StringRef cause) {
    cause.consume_front("tencast.Error: ");
    if (!cause.empty())
      return makeError("{0}", cause);
    return makeError("PyTorch must convert a .pt2 file, and '{0}' cannot run it. Install "
                     "tencast[torch], or name a Python that has that in TENCAST_PYTHON",
                     python);
  };
  return importer::runPython("from tencast._torch.pt2 import main; main()",
                             source.buffer->getBuffer(), explain);
}

} // namespace tencast::onnx
