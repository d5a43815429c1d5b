// ELF's file names, symbols and linker arguments.
#include "object/Elf.h"

#include "object/Aliases.h"
#include "object/Linker.h"
#include "support/Descriptor.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/IR/Module.h"
#include "llvm/ObjCopy/CommonConfig.h"
#include "llvm/ObjCopy/ELF/ELFConfig.h"
#include "llvm/ObjCopy/ELF/ELFObjcopy.h"
#include "llvm/Object/ELFObjectFile.h"

LLD_HAS_DRIVER(elf)

namespace tencast::object::elf {
namespace {

using llvm::StringRef;

/// Whether it is a function of NVIDIA's driver, which the code for a GPU calls.
bool isDriverFunction(StringRef symbol) {
  return symbol.size() > 2 && symbol.starts_with("cu") && llvm::isUpper(symbol[2]);
}

/// Whether it is one of the C compiler's runtime helpers.
bool isHelper(StringRef symbol) { return symbol.starts_with("__"); }

Expected<bool> importsAny(StringRef object, bool (*isWanted)(StringRef)) {
  TENCAST_TRY(auto file, llvm::object::ObjectFile::createELFObjectFile({object, "object"}));
  for (const llvm::object::SymbolRef &symbol : file->symbols()) {
    TENCAST_TRY(uint32_t flags, symbol.getFlags());
    TENCAST_TRY(StringRef name, symbol.getName());
    if ((flags & llvm::object::SymbolRef::SF_Undefined) != 0 && isWanted(name))
      return true;
  }
  return false;
}

/// Links a library that names `needed` as one to load. Any library with that name will do for that.
Expected<std::string> linkNeeding(StringRef object, StringRef needed,
                                  std::vector<std::string> arguments) {
  TENCAST_TRY(std::string standIn, linkWith(object, {"--soname=" + needed.str()}));
  TENCAST_TRY(Descriptor file, createMemoryFile(standIn));
  TENCAST_TRY(arguments.emplace_back(), file.getPath());
  return linkWith(object, arguments);
}

Expected<std::string> linkFor(const llvm::Triple &triple, StringRef object, StringRef name) {
  std::string soname = "--soname=" + name.str();
  if (triple.isOSUnknown())
    return makeError("{0} has no operating system to load a shared library; use --static",
                     triple.str());
  // Android's loader looks for memcpy only in the libraries that ours names.
  if (triple.isAndroid())
    return linkNeeding(object, "libc.so", {soname, "-zmax-page-size=16384"});
  // A program keeps its own copies of the helpers hidden, and may have none.
  TENCAST_TRY(bool needsHelpers, importsAny(object, isHelper));
  if (needsHelpers && triple.isOSLinux())
    return linkNeeding(object, "libgcc_s.so.1", {soname});
  TENCAST_TRY(bool needsDriver, importsAny(object, isDriverFunction));
  return needsDriver ? linkNeeding(object, "libcuda.so.1", {soname}) : linkWith(object, {soname});
}

class ElfFormat final : public ObjectFormat {
public:
  StringRef getName() const override { return "ELF"; }
  bool serves(const llvm::Triple &triple) const override {
    return triple.isOSBinFormatELF() && !triple.isOSWindows() && !triple.isOSDarwin();
  }

  FileNames getFileNames(StringRef name) const override {
    return {.object = (name + ".o").str(),
            .sharedLibrary = ("lib" + name + ".so").str(),
            .staticLibrary = ("lib" + name + ".a").str()};
  }

  /// The dynamic loader binds a name to its first definition in the process. So a bundle's
  /// functions are protected, which binds them within the library that holds them, and each symbol
  /// has two more names, between which the header chooses:
  ///
  ///   NAME.TAG     for a shared library's code. This also serves data, which cannot be protected
  ///                since a program may copy it, and a caller in another library.
  ///   NAME.extern  for a program at a fixed address, which cannot take the address of a protected
  ///                function in a library.
  void bindExports(llvm::Module &module, StringRef tag) const override {
    for (llvm::GlobalValue *value : aliasExports(module, {tag, "extern"}))
      if (llvm::isa<llvm::Function>(value))
        value->setVisibility(llvm::GlobalValue::ProtectedVisibility);
  }

  std::string defineLabelMacro(StringRef macro, StringRef tag) const override {
    return llvm::formatv("/* A shared library calls this very bundle, though the process has "
                         "another of its name. */\n"
                         "#if !defined(__GNUC__) || !defined(__ELF__) || defined(__PIE__) || "
                         "defined(TENCAST_UNTAGGED)\n"
                         "#define {0}(name)\n"
                         "#elif defined(__PIC__)\n"
                         "#define {0}(name) __asm__(name \".{1}\")\n"
                         "#else\n"
                         "#define {0}(name) __asm__(name \".extern\")\n"
                         "#endif\n",
                         macro, tag);
  }

  bool mayImport(StringRef symbol, const llvm::Triple &triple) const override {
    if (llvm::is_contained({"memcpy", "memmove", "memset", "_GLOBAL_OFFSET_TABLE_"}, symbol))
      return true;
    if (isDriverFunction(symbol))
      return true;
    // Smaller CPUs lack instructions, such as a 64-bit division, that the compiler's library
    // supplies.
    bool needsHelpers = triple.getArch() != llvm::Triple::x86_64 && !triple.isAArch64();
    return needsHelpers && isHelper(symbol);
  }

  bool comesOnlyFrom(const llvm::object::ObjectFile &file, StringRef source) const override {
    std::vector<StringRef> sources;
    for (const llvm::object::SymbolRef &symbol : file.symbols())
      if (llvm::expectedToOptional(symbol.getType()) == llvm::object::SymbolRef::ST_File)
        sources.push_back(llvm::expectedToOptional(symbol.getName()).value_or(""));
    // Each part that was merged names the source.
    return file.isELF() && !sources.empty() && llvm::count(sources, source) == std::ssize(sources);
  }

  bool canMerge() const override { return true; }

  Expected<std::string> merge(llvm::ArrayRef<std::string> parts) const override {
    TENCAST_TRY(std::string merged,
                runLinker({lld::Gnu, &lld::elf::link}, llvm::to_vector_of<StringRef>(parts),
                          {"ld.lld", "--relocatable", "--threads=1"}));
    TENCAST_TRY(auto file, llvm::object::ObjectFile::createELFObjectFile({merged, "object"}));
    llvm::objcopy::ELFConfig changes;
    changes.LocalizeHidden = true;
    std::string bytes;
    llvm::raw_string_ostream stream(bytes);
    TENCAST_CHECK(llvm::objcopy::elf::executeObjcopyOnBinary(
        {}, changes, llvm::cast<llvm::object::ELFObjectFileBase>(*file), stream));
    return bytes;
  }

  Expected<LinkedFiles> link(StringRef object, StringRef name, const llvm::Triple &triple,
                             int64_t /*stackSize*/) const override {
    TENCAST_TRY(std::string library, linkFor(triple, object, name));
    return LinkedFiles{std::move(library)};
  }
};

} // namespace

const ObjectFormat &getFormat() {
  static const ElfFormat format;
  return format;
}

Expected<std::string> linkWith(StringRef object, llvm::ArrayRef<std::string> arguments) {
  TENCAST_CHECK(withContext("cannot link the object", checkWellFormed(object, llvm::ELF::ET_REL)));
  std::vector<std::string> command = {"ld.lld",        "-shared", "-Bsymbolic",
                                      "-znoexecstack", "-znow",   "--threads=1"};
  llvm::append_range(command, arguments);
  return runLinker({lld::Gnu, &lld::elf::link}, object, std::move(command));
}

Error checkWellFormed(StringRef bytes, unsigned expectedType) {
  std::unique_ptr<llvm::MemoryBuffer> aligned = llvm::MemoryBuffer::getMemBufferCopy(bytes);
  if (!bytes.starts_with(llvm::ELF::ElfMagic))
    return makeError("it is not an ELF file");
  TENCAST_TRY(auto file, llvm::object::ObjectFile::createELFObjectFile(*aligned));
  if (llvm::cast<llvm::object::ELFObjectFileBase>(*file).getEType() != expectedType)
    return makeError("it is another kind of ELF file");
  for (const llvm::object::SectionRef &section : file->sections()) {
    TENCAST_CHECK(section.getName().takeError());
    TENCAST_CHECK(section.getContents().takeError());
    TENCAST_CHECK(section.getRelocatedSection().takeError());
  }
  for (const llvm::object::SymbolRef &symbol : file->symbols()) {
    TENCAST_CHECK(symbol.getName().takeError());
    TENCAST_CHECK(symbol.getSection().takeError());
  }
  return Error::success();
}

} // namespace tencast::object::elf
