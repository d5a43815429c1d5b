// The list of front ends.
#include "driver/Frontends.h"

#include "driver/Dump.h"
#include "import/onnx/Importer.h"
#include "import/stablehlo/Importer.h"
#include "import/tflite/Importer.h"

namespace tencast::driver {

llvm::ArrayRef<const importer::Frontend *> getFrontends() {
  static const std::array frontends = {
      &tflite::getFrontend(),
      &stablehlo::getFrontend(),
      &onnx::getFrontend(), // It has no magic number, so it stays last.
  };
  return frontends;
}

const importer::Frontend &findFrontend(const Source &source, bool acceptsDump) {
  for (const importer::Frontend *frontend : getFrontends())
    if (frontend->recognizes(source))
      return *frontend;
  if (acceptsDump && getDumpFrontend().recognizes(source))
    return getDumpFrontend();
  return *getFrontends().back();
}

} // namespace tencast::driver
