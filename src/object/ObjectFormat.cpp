// The list of object formats.
#include "object/ObjectFormat.h"

#include "object/Elf.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Object/ArchiveWriter.h"
#include "llvm/TargetParser/Host.h"
#include "llvm/TargetParser/Triple.h"

namespace tencast::object {

llvm::ArrayRef<const ObjectFormat *> ObjectFormat::getAll() {
  static const std::array formats = {&elf::getFormat()};
  return formats;
}

Expected<const ObjectFormat &> ObjectFormat::get(llvm::StringRef triple) {
  llvm::Triple parsed(triple.empty() ? llvm::sys::getProcessTriple()
                                     : llvm::Triple::normalize(triple));
  for (const ObjectFormat *format : getAll())
    if (parsed.isLittleEndian() && format->serves(parsed))
      return *format;
  return makeError(
      "cannot compile for '{0}': it is not a known little-endian {1} target", parsed.str(),
      llvm::join(llvm::map_range(getAll(), std::mem_fn(&ObjectFormat::getName)), " or "));
}

Expected<std::string> ObjectFormat::archive(llvm::StringRef object, llvm::StringRef name) const {
  llvm::NewArchiveMember member(llvm::MemoryBufferRef(object, name));
  TENCAST_TRY(auto bytes, llvm::writeArchiveToBuffer(member, llvm::SymtabWritingMode::NormalSymtab,
                                                     member.detectKindFromObject(),
                                                     /*Deterministic=*/true, /*Thin=*/false));
  return bytes->getBuffer().str();
}

} // namespace tencast::object
