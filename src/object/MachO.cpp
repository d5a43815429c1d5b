// Mach-O's file names, symbols and linker arguments, and what Apple's ABI asks of each function.
#include "object/MachO.h"

#include "object/Aliases.h"
#include "object/Linker.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/IR/Module.h"
#include "llvm/Object/ObjectFile.h"

#include <array>

LLD_HAS_DRIVER(macho)

namespace tencast::object::macho {
namespace {

using llvm::StringRef;

/// All that a bundle takes from libSystem. LLVM clears memory with bzero there, under another name
/// on x86, and the linker adds the last to a library for an older system.
constexpr auto systemSymbols = std::to_array<llvm::StringLiteral>(
    {"_memcpy", "_memmove", "_memset", "_bzero", "___bzero", "_sysctlbyname", "dyld_stub_binder"});

/// As the linker and its stubs spell it.
StringRef getPlatformName(const llvm::Triple &triple) {
  if (triple.isMacOSX())
    return "macos";
  return triple.isSimulatorEnvironment() ? "ios-simulator" : "ios";
}

/// Stands in for the SDK's description of libSystem. The loader needs to know which library has
/// each symbol.
std::string formatSystemStub(const llvm::Triple &triple) {
  return llvm::formatv("--- !tapi-tbd\n"
                       "tbd-version: 4\n"
                       "targets: [ {0}-{1} ]\n"
                       "install-name: /usr/lib/libSystem.B.dylib\n"
                       "exports:\n"
                       "  - targets: [ {0}-{1} ]\n"
                       "    symbols: [ {2} ]\n"
                       "...\n",
                       triple.getArchName(), getPlatformName(triple),
                       llvm::join(systemSymbols, ", "));
}

class MachOFormat final : public ObjectFormat {
public:
  StringRef getName() const override { return "Mach-O"; }
  bool serves(const llvm::Triple &triple) const override { return triple.isOSBinFormatMachO(); }

  FileNames getFileNames(StringRef name) const override {
    return {.object = (name + ".o").str(),
            .sharedLibrary = ("lib" + name + ".dylib").str(),
            .staticLibrary = ("lib" + name + ".a").str()};
  }

  /// The linker binds each use of a name to one library, so plug-ins that hold their bundles never
  /// meet. But a process loads only one library for each install name. A caller therefore uses a
  /// second name, NAME.TAG, and fails to load if it is given another bundle's library.
  void bindExports(llvm::Module &module, StringRef tag) const override {
    aliasExports(module, tag);
  }

  std::string defineLabelMacro(StringRef macro, StringRef tag) const override {
    return llvm::formatv("/* A caller reaches this very bundle, though the process has another of "
                         "its name. */\n"
                         "#if defined(__APPLE__) && !defined(TENCAST_UNTAGGED)\n"
                         "#define {0}(name) __asm__(\"_\" name \".{1}\")\n"
                         "#else\n"
                         "#define {0}(name)\n"
                         "#endif\n",
                         macro, tag);
  }

  /// Profilers and crash reports follow frame pointers and unwind tables. Only one page guards a
  /// thread's stack, and a kernel's frame may be larger.
  void prepare(llvm::Module &module) const override {
    for (llvm::Function &function : module.getFunctionDefs()) {
      function.addFnAttr("frame-pointer", "all");
      function.addFnAttr("probe-stack", "inline-asm");
      function.setUWTableKind(llvm::UWTableKind::Sync);
    }
  }

  bool mayImport(StringRef symbol, const llvm::Triple & /*triple*/) const override {
    return llvm::is_contained(systemSymbols, symbol);
  }

  /// Mach-O does not record a source's name. Only our symbols come with and without a tag.
  bool comesOnlyFrom(const llvm::object::ObjectFile &file, StringRef /*source*/) const override {
    using llvm::object::SymbolRef;
    if (!file.isMachO())
      return false;
    std::vector<StringRef> plain;
    std::vector<StringRef> tagged;
    for (const SymbolRef &symbol : file.symbols()) {
      uint32_t flags = llvm::expectedToOptional(symbol.getFlags()).value_or(0);
      StringRef name = llvm::expectedToOptional(symbol.getName()).value_or("");
      if ((flags & SymbolRef::SF_Undefined) != 0) {
        if (!llvm::is_contained(systemSymbols, name))
          return false;
      } else if ((flags & SymbolRef::SF_Global) != 0) {
        (name.contains('.') ? tagged : plain).push_back(name.split('.').first);
      }
    }
    return !plain.empty() && std::ranges::is_permutation(plain, tagged);
  }

  Expected<LinkedFiles> link(StringRef object, StringRef name, const llvm::Triple &triple,
                             int64_t /*stackSize*/) const override {
    std::string version = triple.getOSVersion().getAsString();
    std::vector<std::string> command = {"ld64.lld", "-dylib", "--threads=1"};
    llvm::append_values(command, "-arch", triple.getArchName().str(), "-platform_version",
                        getPlatformName(triple).str(), version, version);
    // The signature and the UUID take the library's name. Room in the header lets install_name_tool
    // and codesign change it later.
    llvm::append_values(command, "-install_name", ("@rpath/" + name).str(), "-final_output",
                        name.str(), "-headerpad_max_install_names");
    // Apple's own CPUs run no unsigned code.
    if (triple.isAArch64())
      command.emplace_back("-adhoc_codesign");
    std::string stub = formatSystemStub(triple);
    TENCAST_TRY(std::string library,
                runLinker({lld::Darwin, &lld::macho::link}, {object, stub}, std::move(command)));
    return LinkedFiles{std::move(library)};
  }
};

} // namespace

const ObjectFormat &getFormat() {
  static const MachOFormat format;
  return format;
}

} // namespace tencast::object::macho
