// Makes the tag, and hands it to the object format.
#include "bundle/Linkage.h"

#include "object/ObjectFormat.h"
#include "support/Digest.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/IR/Module.h"

namespace tencast::bundle {

static constexpr size_t tagLength = 16;
static constexpr llvm::StringLiteral labelMacro = "TENCAST_BUNDLE_LABEL";

Expected<std::string> bindSymbols(llvm::Module &module, llvm::StringRef weights) {
  // Weights do not hold their own digest, so the draft stands nowhere else in the object.
  std::string tag = getDigest(weights).substr(0, tagLength);
  TENCAST_TRY(const auto &format, object::ObjectFormat::get(module.getTargetTriple().str()));
  format.bindExports(module, tag);
  return tag;
}

std::string completeTag(native::Object &object, llvm::StringRef draft) {
  std::string tag = getDigest(object.bytes).substr(0, tagLength);
  for (std::string *text : {&object.bytes, &object.llvm, &object.assembly})
    for (size_t at = 0; (at = text->find(draft, at)) != std::string::npos; at += tagLength)
      text->replace(at, tagLength, tag);
  return tag;
}

std::string formatExtern(const SymbolTable &symbols) {
  const auto &format = llvm::cantFail(object::ObjectFormat::get(symbols.getTriple()));
  llvm::StringRef attribute = symbols.hasSharedLibrary ? format.getImportAttribute() : "";
  return attribute.empty() ? "extern" : "extern " + attribute.str();
}

std::string formatLabel(llvm::StringRef symbol) {
  return llvm::formatv(" {0}(\"{1}\")", labelMacro, symbol);
}

/// Macros for the symbols that `declarations` label, if the format needs any.
static std::string defineTaggedNames(llvm::StringRef declarations,
                                     const object::ObjectFormat &format, llvm::StringRef tag) {
  std::string opening = (labelMacro + "(\"").str();
  std::string macros;
  for (llvm::StringRef rest : llvm::drop_begin(llvm::split(declarations, opening))) {
    llvm::StringRef symbol = rest.split('"').first;
    if (std::string tagged = format.getTaggedName(symbol, tag); !tagged.empty())
      macros += llvm::formatv("#define {0} {1}\n", symbol, tagged);
  }
  if (macros.empty())
    return macros;
  return "/* Code that calls the shared library then loads with no other bundle of this name. */\n"
         "#ifndef TENCAST_UNTAGGED\n" +
         macros + "#endif\n";
}

std::string wrapDeclarations(llvm::StringRef declarations, const SymbolTable &symbols) {
  const auto &format = llvm::cantFail(object::ObjectFormat::get(symbols.getTriple()));
  std::string macros = format.defineLabelMacro(labelMacro, symbols.tag);
  if (symbols.hasSharedLibrary)
    macros += defineTaggedNames(declarations, format, symbols.tag);
  return llvm::formatv("{0}\n{1}#undef {2}\n\n", macros, declarations, labelMacro);
}

} // namespace tencast::bundle
