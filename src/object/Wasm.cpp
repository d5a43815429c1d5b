// WebAssembly's file names, symbols and linker arguments.
#include "object/Wasm.h"

#include "object/Linker.h"

#include "tencast.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/IR/Constants.h"
#include "llvm/IR/Module.h"
#include "llvm/Object/Wasm.h"

LLD_HAS_DRIVER(wasm)

namespace tencast::object::wasm {
namespace {

using llvm::StringRef;
using llvm::object::WasmObjectFile;

/// Where a linked module's exported variable starts. Its export is a global that holds the address.
StringRef findExportedData(const WasmObjectFile &module, StringRef ending) {
  auto getAddress = [](const llvm::wasm::WasmInitExpr &start) {
    return start.Extended ? UINT32_MAX : uint32_t(start.Inst.Value.Int32);
  };
  for (const llvm::wasm::WasmExport &exported : module.exports()) {
    size_t index = exported.Index - module.getNumImportedGlobals();
    if (exported.Kind != llvm::wasm::WASM_EXTERNAL_GLOBAL || !exported.Name.ends_with(ending) ||
        index >= module.globals().size())
      continue;
    uint32_t address = getAddress(module.globals()[index].InitExpr);
    for (const llvm::object::WasmSegment &segment : module.dataSegments())
      if (uint32_t at = address - getAddress(segment.Data.Offset); at < segment.Data.Content.size())
        return llvm::toStringRef(segment.Data.Content).substr(at);
  }
  return {};
}

class WasmFormat final : public ObjectFormat {
public:
  StringRef getName() const override { return "WebAssembly"; }
  bool serves(const llvm::Triple &triple) const override {
    return triple.getArch() == llvm::Triple::wasm32 && triple.isOSBinFormatWasm();
  }

  FileNames getFileNames(StringRef name) const override {
    return {.object = (name + ".o").str(),
            .sharedLibrary = (name + ".wasm").str(),
            .staticLibrary = ("lib" + name + ".a").str()};
  }

  /// Modules share no names, so a caller cannot reach another bundle. A script can be handed the
  /// wrong module, though, and looks for the mark.
  void bindExports(llvm::Module &module, StringRef tag) const override {
    llvm::Type *byte = llvm::Type::getInt8Ty(module.getContext());
    auto *mark = llvm::cast<llvm::GlobalVariable>(module.getOrInsertGlobal(getMark(tag), byte));
    mark->setConstant(true);
    mark->setInitializer(llvm::Constant::getNullValue(byte));
  }

  std::string defineLabelMacro(StringRef macro, StringRef /*tag*/) const override {
    return llvm::formatv("#define {0}(name)\n", macro);
  }

  /// An object does not name its source, but it lists its producers, and the linker joins the
  /// lists.
  void prepare(llvm::Module &module) const override {
    llvm::LLVMContext &context = module.getContext();
    module.getOrInsertNamedMetadata("llvm.ident")
        ->addOperand(
            llvm::MDNode::get(context, llvm::MDString::get(context, module.getSourceFileName())));
  }

  /// The linker itself defines these.
  bool mayImport(StringRef symbol, const llvm::Triple & /*triple*/) const override {
    return symbol == "__stack_pointer" || symbol == "__indirect_function_table";
  }

  bool comesOnlyFrom(const llvm::object::ObjectFile &file, StringRef source) const override {
    const auto *module = llvm::dyn_cast<WasmObjectFile>(&file);
    if (!module)
      return false;
    const llvm::wasm::WasmProducerInfo &producers = module->getProducerInfo();
    return producers.Tools.size() == 1 && producers.Tools.front().first == source;
  }

  StringRef findData(const llvm::object::ObjectFile &file, StringRef ending) const override {
    const auto &module = llvm::cast<WasmObjectFile>(file);
    if (!module.isRelocatableObject())
      return findExportedData(module, ending);
    for (const llvm::object::SymbolRef &reference : module.symbols()) {
      const llvm::object::WasmSymbol &symbol = module.getWasmSymbol(reference);
      const llvm::wasm::WasmDataReference &place = symbol.Info.DataRef;
      if (symbol.isTypeData() && symbol.isDefined() && symbol.Info.Name.ends_with(ending) &&
          place.Segment < module.dataSegments().size())
        return llvm::toStringRef(module.dataSegments()[place.Segment].Data.Content)
            .substr(place.Offset);
    }
    return {};
  }

  /// The stack lies lowest, where an overflow traps. All from `__heap_base` on is the caller's.
  Expected<LinkedFiles> link(StringRef object, StringRef name, const llvm::Triple & /*triple*/,
                             int64_t stackSize) const override {
    uint64_t stack = llvm::alignTo(stackSize, TENCAST_ALIGNMENT);
    TENCAST_TRY(std::string module,
                runLinker({lld::Wasm, &lld::wasm::link}, object,
                          {"wasm-ld", "--no-entry", "--export-dynamic", "--export=__heap_base",
                           "--stack-first", "-z", "stack-size=" + std::to_string(stack),
                           "--soname=" + name.str(), "--threads=1"}));
    return LinkedFiles{std::move(module)};
  }
};

} // namespace

const ObjectFormat &getFormat() {
  static const WasmFormat format;
  return format;
}

std::string getMark(StringRef tag) { return "tencast." + tag.str(); }

} // namespace tencast::object::wasm
