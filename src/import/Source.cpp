// What kind of file a source is.
#include "import/Source.h"

#include "import/Frontend.h"
#include "support/Files.h"

namespace tencast::importer {

bool Source::looksLikeMlir() const {
  llvm::StringRef bytes = buffer->getBuffer();
  bytes.consume_front(byteOrderMark);
  bytes = bytes.take_front(4096).ltrim();
  return path.ends_with(".mlir") || bytes.starts_with(mlirBytecodeMagic) ||
         llvm::any_of(
             std::array{"//", "module", "func.func", "#loc", "\"builtin.module\"", "\"func.func\""},
             [&](llvm::StringRef start) { return bytes.starts_with(start); });
}

bool Source::isDump() const { return frontend->readsDumps(); }

} // namespace tencast::importer
