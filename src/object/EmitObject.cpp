// Joins an object's parts, and checks its undefined symbols.
#include "object/EmitObject.h"

#include "object/ObjectFormat.h"

#include "mlir/IR/BuiltinOps.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/IR/Module.h"
#include "llvm/Object/ObjectFile.h"

namespace tencast::object {
namespace {

Error checkImports(llvm::StringRef bytes, const ObjectFormat &format, const llvm::Triple &triple) {
  TENCAST_TRY(auto object, llvm::object::ObjectFile::createObjectFile({bytes, "object"}));
  std::vector<llvm::StringRef> forbidden;
  for (const llvm::object::SymbolRef &symbol : object->symbols()) {
    TENCAST_TRY(uint32_t flags, symbol.getFlags());
    TENCAST_TRY(llvm::StringRef name, symbol.getName());
    if ((flags & llvm::object::SymbolRef::SF_Undefined) != 0 && !format.mayImport(name, triple))
      forbidden.push_back(name);
  }
  if (!forbidden.empty())
    return makeError("the code would call {0}, which a bundle may not use",
                     llvm::join(forbidden, ", "));
  return Error::success();
}

} // namespace

Expected<native::Object> emit(native::Module code, native::Listings listings) {
  llvm::Triple triple = code.get().getTargetTriple();
  TENCAST_TRY(const ObjectFormat &format, ObjectFormat::get(triple.str()));
  format.prepare(code.get());
  auto finish = [&](std::vector<std::string> parts) -> Expected<std::string> {
    TENCAST_TRY(std::string bytes,
                parts.size() == 1 ? std::move(parts.front()) : format.merge(parts));
    TENCAST_CHECK(checkImports(bytes, format, triple));
    return bytes;
  };
  return std::move(code).emit(listings, finish);
}

Expected<native::Object> emit(mlir::ModuleOp module, const Target &target) {
  TENCAST_TRY(native::Module code, native::Module::create(target));
  TENCAST_CHECK(code.add(module, target));
  return emit(std::move(code));
}

} // namespace tencast::object
