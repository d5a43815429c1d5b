// The list of object formats.
#include "object/ObjectFormat.h"

#include "object/Coff.h"
#include "object/Elf.h"
#include "object/MachO.h"
#include "object/Wasm.h"
#include "llvm/Triples.h"

#include "llvm/Object/ArchiveWriter.h"
#include "llvm/Object/ObjectFile.h"
#include "llvm/TargetParser/Host.h"
#include "llvm/TargetParser/Triple.h"

namespace tencast::object {

llvm::ArrayRef<const ObjectFormat *> ObjectFormat::getAll() {
  static const std::array formats = {&elf::getFormat(), &macho::getFormat(), &coff::getMsvcFormat(),
                                     &coff::getMingwFormat(), &wasm::getFormat()};
  return formats;
}

Expected<const ObjectFormat &> ObjectFormat::get(llvm::StringRef triple) {
  TENCAST_TRY(llvm::Triple parsed,
              getServedTriple(triple.empty() ? llvm::sys::getProcessTriple() : triple.str()));
  for (const ObjectFormat *format : getAll())
    if (format->serves(parsed))
      return *format;
  return makeError("cannot compile for '{0}': it is not a known little-endian target; "
                   "docs/targets.md lists those that are",
                   parsed.str());
}

llvm::StringRef ObjectFormat::findData(const llvm::object::ObjectFile &file,
                                       llvm::StringRef ending) const {
  for (const llvm::object::SymbolRef &symbol : file.symbols()) {
    llvm::StringRef name = llvm::expectedToOptional(symbol.getName()).value_or("");
    auto type = llvm::expectedToOptional(symbol.getType());
    auto section = llvm::expectedToOptional(symbol.getSection());
    if (type != llvm::object::SymbolRef::ST_Data || !name.ends_with(ending) || !section ||
        *section == file.section_end())
      continue;
    uint64_t address = llvm::expectedToOptional(symbol.getAddress()).value_or(0);
    return llvm::expectedToOptional((*section)->getContents())
        .value_or("")
        .substr(address - (*section)->getAddress());
  }
  return {};
}

Expected<std::string> ObjectFormat::merge(llvm::ArrayRef<std::string> /*parts*/) const {
  return makeError("{0} objects cannot be merged", getName());
}

Expected<std::string> ObjectFormat::archive(llvm::StringRef object, llvm::StringRef name) const {
  llvm::NewArchiveMember member(llvm::MemoryBufferRef(object, name));
  TENCAST_TRY(auto bytes, llvm::writeArchiveToBuffer(member, llvm::SymtabWritingMode::NormalSymtab,
                                                     member.detectKindFromObject(),
                                                     /*Deterministic=*/true, /*Thin=*/false));
  return bytes->getBuffer().str();
}

} // namespace tencast::object
