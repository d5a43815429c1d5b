// Windows' file names, symbols and DLLs, with nothing from an SDK or from one toolchain's library.
#include "object/Coff.h"

#include "object/Aliases.h"
#include "object/Linker.h"
#include "support/Descriptor.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/Module.h"
#include "llvm/Object/Archive.h"
#include "llvm/Object/COFF.h"
#include "llvm/Transforms/Utils/ModuleUtils.h"

LLD_HAS_DRIVER(coff)

namespace tencast::object::coff {
namespace {

using llvm::StringRef;
using llvm::object::COFFObjectFile;

constexpr auto cFunctions = std::to_array<llvm::StringLiteral>({"memcpy", "memmove", "memset"});
/// Every Windows has it, unlike the C library of a release of Visual Studio.
constexpr llvm::StringLiteral cLibrary = "msvcrt.dll";
/// Code reaches a DLL's symbol through a pointer with this before its name.
constexpr llvm::StringLiteral pointerPrefix = "__imp_";
/// A DLL names no source files. So ours say this in the place of the program for DOS, which comes
/// from the linker's arguments, and which a user's library with our object in it thus lacks.
constexpr llvm::StringLiteral dllMark = "This DLL holds only a bundle that Tencast linked.";

/// Windows grows a stack only when the page next to it is touched, so a prologue calls this before
/// it takes more than a page, with the size in rax. It may change r10, r11 and the flags. MSVC's
/// library has such a function as __chkstk and MinGW's as ___chkstk_ms, and our DLLs have neither.
llvm::Function *addStackProbe(llvm::Module &module) {
  constexpr llvm::StringLiteral code = "leaq 8(%rsp), %r10\n"
                                       "movq %r10, %r11\n"
                                       "subq %rax, %r11\n"
                                       "1: subq $$4096, %r10\n"
                                       "cmpq %r11, %r10\n"
                                       "cmovbq %r11, %r10\n"
                                       "testb %al, (%r10)\n"
                                       "cmpq %r11, %r10\n"
                                       "jne 1b\n"
                                       "retq";
  llvm::IRBuilder<> builder(module.getContext());
  auto *type = llvm::FunctionType::get(builder.getVoidTy(), /*isVarArg=*/false);
  llvm::Function *probe = llvm::Function::Create(type, llvm::GlobalValue::InternalLinkage,
                                                 "tencast.probe_stack", module);
  probe->addFnAttr(llvm::Attribute::Naked);
  builder.SetInsertPoint(llvm::BasicBlock::Create(module.getContext(), "", probe));
  builder.CreateCall(llvm::InlineAsm::get(type, code, "", /*hasSideEffects=*/true));
  builder.CreateUnreachable();
  llvm::appendToCompilerUsed(module, probe);
  return probe;
}

struct Export {
  StringRef name;
  bool isData = false;
  StringRef bytes; ///< From its start to the end of its section.
};

Expected<std::vector<Export>> listExportsOfObject(const COFFObjectFile &file) {
  std::vector<Export> exports;
  for (const llvm::object::SymbolRef &reference : file.symbols()) {
    llvm::object::COFFSymbolRef symbol = file.getCOFFSymbol(reference);
    TENCAST_TRY(StringRef name, reference.getName());
    if (!symbol.isExternal() || symbol.getSectionNumber() <= 0 || name.starts_with(pointerPrefix))
      continue;
    TENCAST_TRY(llvm::object::section_iterator section, reference.getSection());
    TENCAST_TRY(StringRef bytes, section->getContents());
    exports.push_back({name, !section->isText(), bytes.substr(symbol.getValue())});
  }
  return exports;
}

Expected<std::vector<Export>> listExportsOfDll(const COFFObjectFile &file) {
  // LLVM would read the table of a truncated file past its end.
  for (const llvm::object::SectionRef &section : file.sections())
    TENCAST_CHECK(section.getContents().takeError());
  std::vector<Export> exports;
  for (const llvm::object::ExportDirectoryEntryRef &entry : file.export_directories()) {
    StringRef name;
    uint32_t address = 0;
    TENCAST_CHECK(entry.getSymbolName(name));
    TENCAST_CHECK(entry.getExportRVA(address));
    for (const llvm::object::SectionRef &section : file.sections()) {
      StringRef bytes = llvm::cantFail(section.getContents());
      uint32_t offset = address - file.getCOFFSection(section)->VirtualAddress;
      if (offset < bytes.size())
        exports.push_back({name, !section.isText(), bytes.substr(offset)});
    }
  }
  return exports;
}

template <typename Header>
StringRef getBytes(const Header &header) {
  return {reinterpret_cast<const char *>(&header), sizeof header};
}

/// The member that an import library of the C library would have for `function`.
std::string formatImport(StringRef function) {
  std::string names = function.str() + '\0' + cLibrary.str() + '\0';
  llvm::object::coff_import_header header{};
  header.Sig2 = 0xFFFF;
  header.Machine = llvm::COFF::IMAGE_FILE_MACHINE_AMD64;
  header.SizeOfData = names.size();
  header.TypeInfo = llvm::COFF::IMPORT_NAME << 2 | llvm::COFF::IMPORT_CODE;
  return getBytes(header).str() + names;
}

std::string formatDosStub() {
  llvm::object::dos_header header{};
  llvm::copy(StringRef("MZ"), header.Magic);
  return (getBytes(header) + dllMark).str();
}

class CoffFormat : public ObjectFormat {
public:
  StringRef getName() const override { return "COFF"; }

  /// A process loads only one DLL of each name, so a plug-in may be given another plug-in's. It
  /// then fails to load, since it asks for each symbol by a second name, which has the tag.
  ///
  /// The header cannot know whether a variable will come from the DLL, and reads it through the
  /// pointer that an import library offers. So the object has that pointer too.
  void bindExports(llvm::Module &module, StringRef tag) const override {
    for (llvm::GlobalValue *value : findExports(module)) {
      llvm::GlobalValue *alias = llvm::GlobalAlias::create(llvm::GlobalValue::ExternalLinkage,
                                                           getTaggedName(value->getName(), tag),
                                                           value->getAliaseeObject());
      if (llvm::isa<llvm::Function>(value))
        continue;
      for (llvm::GlobalValue *variable : {value, alias})
        module.insertGlobalVariable(new llvm::GlobalVariable(
            variable->getType(), /*isConstant=*/true, llvm::GlobalValue::ExternalLinkage, variable,
            pointerPrefix + variable->getName()));
    }
  }

  std::string defineLabelMacro(StringRef macro, StringRef /*tag*/) const override {
    return llvm::formatv("#define {0}(name)\n", macro);
  }

  std::string getTaggedName(StringRef symbol, StringRef tag) const override {
    return (symbol + "_" + tag).str();
  }

  StringRef getImportAttribute() const override { return "__declspec(dllimport)"; }

  void prepare(llvm::Module &module) const override {
    StringRef probe = addStackProbe(module)->getName();
    for (llvm::Function &function : module.getFunctionDefs()) {
      function.addFnAttr("probe-stack", probe);
      // Exceptions, longjmp, debuggers and profilers all walk the stack by these tables.
      function.setUWTableKind(llvm::UWTableKind::Async);
    }
    // Lists the tasks among the functions that Control Flow Guard lets a thread pool call.
    module.addModuleFlag(llvm::Module::Warning, "cfguard", 1);
  }

  bool mayImport(StringRef symbol, const llvm::Triple & /*triple*/) const override {
    return llvm::is_contained(cFunctions, symbol);
  }

  bool comesOnlyFrom(const llvm::object::ObjectFile &file, StringRef source) const override {
    const auto *coff = llvm::dyn_cast<COFFObjectFile>(&file);
    if (!coff)
      return false;
    if (coff->getDOSHeader())
      return file.getData().substr(sizeof(llvm::object::dos_header)).starts_with(dllMark);
    std::vector<StringRef> sources;
    for (const llvm::object::SymbolRef &reference : file.symbols())
      if (llvm::object::COFFSymbolRef symbol = coff->getCOFFSymbol(reference);
          symbol.isFileRecord())
        sources.push_back(llvm::toStringRef(coff->getSymbolAuxData(symbol)).rtrim('\0'));
    return sources.size() == 1 && sources.front() == source;
  }

  StringRef findData(const llvm::object::ObjectFile &file, StringRef ending) const override {
    const auto &coff = llvm::cast<COFFObjectFile>(file);
    auto exports = llvm::expectedToOptional(coff.getDOSHeader() ? listExportsOfDll(coff)
                                                                : listExportsOfObject(coff));
    for (const Export &symbol : exports.value_or(std::vector<Export>()))
      if (symbol.isData && symbol.name.ends_with(ending))
        return symbol.bytes;
    return {};
  }

  /// The object marks nothing for export, since every program that held it would then export it.
  Expected<LinkedFiles> link(StringRef object, StringRef name, const llvm::Triple & /*triple*/,
                             int64_t /*stackSize*/) const override {
    std::vector<std::string> command = {"lld-link",     "/dll",          "/noentry",
                                        "/machine:x64", "/nodefaultlib", "/lldignoreenv",
                                        "/manifest:no", "/Brepro",       "/threads:1"};
    TENCAST_TRY(auto file, COFFObjectFile::create({object, "object"}));
    TENCAST_TRY(std::vector<Export> exports, listExportsOfObject(*file));
    for (const Export &symbol : exports)
      command.push_back(("/export:" + symbol.name + (symbol.isData ? ",DATA" : "")).str());

    std::vector<Descriptor> inputs;
    auto addInput = [&](StringRef flag, StringRef content) -> Error {
      TENCAST_TRY(Descriptor input, createMemoryFile(content));
      TENCAST_TRY(std::string path, input.getPath());
      command.push_back(flag.str() + path);
      inputs.push_back(std::move(input));
      return Error::success();
    };
    TENCAST_CHECK(addInput("/stub:", formatDosStub()));
    for (StringRef function : cFunctions) {
      TENCAST_TRY(std::string library, archive(formatImport(function), cLibrary));
      TENCAST_CHECK(addInput("", library));
    }

    auto getCommand = [&](const std::string &input, llvm::ArrayRef<std::string> outputs) {
      llvm::append_values(command, input, "/out:" + outputs[0], "/implib:" + outputs[1]);
      return command;
    };
    TENCAST_TRY(std::vector<std::string> outputs,
                runLinkerInFolder({lld::WinLink, &lld::coff::link}, object,
                                  {name.str(), "imports.lib"}, getCommand));
    return LinkedFiles{std::move(outputs[0]), std::move(outputs[1])};
  }

protected:
  static bool isX64Coff(const llvm::Triple &triple) {
    return triple.isOSBinFormatCOFF() && triple.getArch() == llvm::Triple::x86_64;
  }
};

class MsvcFormat final : public CoffFormat {
public:
  bool serves(const llvm::Triple &triple) const override {
    return isX64Coff(triple) && triple.isWindowsMSVCEnvironment();
  }

  /// MSVC would call both libraries NAME.lib. Rust names the import library as this does.
  FileNames getFileNames(StringRef name) const override {
    return {.object = (name + ".obj").str(),
            .sharedLibrary = (name + ".dll").str(),
            .staticLibrary = (name + ".lib").str(),
            .importLibrary = (name + ".dll.lib").str()};
  }
};

class MingwFormat final : public CoffFormat {
public:
  bool serves(const llvm::Triple &triple) const override {
    return isX64Coff(triple) && triple.isWindowsGNUEnvironment();
  }

  FileNames getFileNames(StringRef name) const override {
    return {.object = (name + ".o").str(),
            .sharedLibrary = ("lib" + name + ".dll").str(),
            .staticLibrary = ("lib" + name + ".a").str(),
            .importLibrary = ("lib" + name + ".dll.a").str()};
  }
};

} // namespace

const ObjectFormat &getMsvcFormat() {
  static const MsvcFormat format;
  return format;
}

const ObjectFormat &getMingwFormat() {
  static const MingwFormat format;
  return format;
}

std::vector<std::string> listImports(StringRef bytes) {
  auto archive = llvm::expectedToOptional(llvm::object::Archive::create({bytes, ""}));
  if (!archive)
    return {};
  // Each member of an import library has the name of its DLL.
  bool hasOtherMembers = false;
  std::vector<std::string> names;
  Error error = Error::success();
  for (const llvm::object::Archive::Child &member : (*archive)->children(error)) {
    hasOtherMembers |= !llvm::expectedToOptional(member.getName()).value_or("").ends_with(".dll");
    StringRef content = llvm::expectedToOptional(member.getBuffer()).value_or("");
    if (llvm::identify_magic(content) == llvm::file_magic::coff_import_library)
      names.emplace_back(
          content.substr(sizeof(llvm::object::coff_import_header)).split('\0').first);
  }
  if (llvm::errorToBool(std::move(error)) || hasOtherMembers)
    return {};
  return names;
}

} // namespace tencast::object::coff
