// Stands in for LLVM's merger of Windows manifests, to which LLD refers and which our DLLs never
// need. The real one would make every process load libxml2 and ICU, and the wheel carry them.
#include "support/Error.h"

#include "llvm/Support/MemoryBuffer.h"
#include "llvm/WindowsManifest/WindowsManifestMerger.h"

namespace llvm::windows_manifest {

bool isAvailable() { return false; }

class WindowsManifestMerger::WindowsManifestMergerImpl {};

WindowsManifestMerger::WindowsManifestMerger() = default;
WindowsManifestMerger::~WindowsManifestMerger() = default;

// NOLINTBEGIN(readability-convert-member-functions-to-static): LLVM declares them.
Error WindowsManifestMerger::merge(MemoryBufferRef /*manifest*/) {
  return tencast::makeError("manifests cannot be merged");
}

std::unique_ptr<MemoryBuffer> WindowsManifestMerger::getMergedManifest() { return nullptr; }
// NOLINTEND(readability-convert-member-functions-to-static)

} // namespace llvm::windows_manifest
