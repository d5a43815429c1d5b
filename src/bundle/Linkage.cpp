// Aliases in the object, and assembler labels in the header.
#include "bundle/Linkage.h"

#include "support/Digest.h"

#include "llvm/IR/Module.h"

namespace tencast::bundle {

static constexpr size_t tagLength = 16;

std::string bindSymbols(llvm::Module &module, llvm::StringRef weights) {
  // Weights do not hold their own digest, so the draft stands nowhere else in the object.
  std::string tag = getDigest(weights).substr(0, tagLength);

  std::vector<llvm::GlobalValue *> exported;
  for (llvm::GlobalValue &value : module.global_values())
    if (value.hasExternalLinkage() && !value.isDeclaration())
      exported.push_back(&value);
  for (llvm::GlobalValue *value : exported) {
    for (llvm::StringRef ending : {llvm::StringRef(tag), llvm::StringRef("extern")})
      llvm::GlobalAlias::create(llvm::GlobalValue::ExternalLinkage, value->getName() + "." + ending,
                                value->getAliaseeObject());
    if (llvm::isa<llvm::Function>(value))
      value->setVisibility(llvm::GlobalValue::ProtectedVisibility);
  }
  return tag;
}

std::string completeTag(native::Object &object, llvm::StringRef draft) {
  std::string tag = getDigest(object.bytes).substr(0, tagLength);
  for (std::string *text : {&object.bytes, &object.llvm, &object.assembly})
    for (size_t at = 0; (at = text->find(draft, at)) != std::string::npos; at += tagLength)
      text->replace(at, tagLength, tag);
  return tag;
}

std::string formatLabel(llvm::StringRef symbol) {
  return llvm::formatv(" TENCAST_BUNDLE_LABEL(\"{0}\")", symbol);
}

std::string wrapDeclarations(llvm::StringRef declarations, llvm::StringRef tag) {
  return llvm::formatv(
      "/* A shared library calls this very bundle, though the process has another of its name. */\n"
      "#if !defined(__GNUC__) || !defined(__ELF__) || defined(__PIE__) || "
      "defined(TENCAST_UNTAGGED)\n"
      "#define TENCAST_BUNDLE_LABEL(name)\n"
      "#elif defined(__PIC__)\n"
      "#define TENCAST_BUNDLE_LABEL(name) __asm__(name \".{0}\")\n"
      "#else\n"
      "#define TENCAST_BUNDLE_LABEL(name) __asm__(name \".extern\")\n"
      "#endif\n\n"
      "{1}"
      "#undef TENCAST_BUNDLE_LABEL\n\n",
      tag, declarations);
}

} // namespace tencast::bundle
