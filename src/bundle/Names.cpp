// Identifiers, comments and strings.
#include "bundle/Names.h"

#include "support/Shell.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Analysis/TargetLibraryInfo.h"

namespace tencast::bundle {
namespace {

/// Letters and digits joined by single underscores, since C and C++ reserve other uses of those.
std::string joinWords(llvm::StringRef name) {
  std::string words;
  for (char character : name) {
    if (llvm::isAlnum(character))
      words += character;
    else if (!llvm::isASCII(character))
      words += llvm::utohexstr(static_cast<uint8_t>(character), /*LowerCase=*/true);
    else if (!words.empty() && words.back() != '_')
      words += '_';
  }
  return llvm::StringRef(words).rtrim('_').str();
}

} // namespace

std::string getBundleName(llvm::StringRef name, bool isForGlow) {
  bool isPlain = llvm::all_of(name, [](char c) { return llvm::isAlnum(c) || c == '_'; });
  std::string words = isPlain ? name.str() : joinWords(name);
  if (words.empty())
    return "model";
  // The runtime's own files and types have these two names, and Glow's macros the third.
  std::string lower = llvm::StringRef(words).lower();
  if (llvm::isDigit(words[0]) || lower == "tencast" || lower == "tencast_pool" ||
      (isForGlow && lower == "glow"))
    return "model_" + words;
  return words;
}

std::string getNamePiece(llvm::StringRef name) {
  std::string words = joinWords(name);
  return words.empty() ? "unnamed" : words;
}

bool isReservedWord(llvm::StringRef name) {
  // Keywords, GNU's macros, the header's types, and the C library's words that LLVM does not know.
  constexpr llvm::StringLiteral words =
      "alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t "
      "char16_t char32_t class co_await co_return co_yield compl concept const const_cast "
      "consteval constexpr constinit continue decltype default delete do double dynamic_cast else "
      "enum explicit export extern false float for friend goto if inline int long mutable "
      "namespace new noexcept not not_eq nullptr operator or or_eq private protected public "
      "register reinterpret_cast requires restrict return short signed sizeof static "
      "static_assert static_cast struct switch template this thread_local throw true try typedef "
      "typeid typename typeof typeof_unqual union unsigned using virtual void volatile while xor "
      "xor_eq linux unix main std BundleConfig SymbolTableEntry "
      "clock div gamma index j0 j1 jn link rand random select signal sleep sync time y0 y1 yn";
  // A function of ours would take the place of the C library's for the whole program.
  llvm::LibFunc function{};
  return llvm::TargetLibraryInfoImpl(llvm::Triple()).getLibFunc(name, function) ||
         name.starts_with("_") || name.ends_with("_t") || name.starts_with("GLOW_") ||
         name.starts_with_insensitive("tencast_") ||
         llvm::is_contained(llvm::split(words, ' '), name);
}

std::string Identifiers::add(const llvm::Twine &stem, llvm::ArrayRef<llvm::StringRef> endings) {
  std::string candidate = stem.str();
  auto isTaken = [&](llvm::StringRef ending) { return taken.contains(candidate + ending.str()); };
  for (int suffix = 2; llvm::any_of(endings, isTaken); ++suffix)
    candidate = stem.str() + "_" + std::to_string(suffix);
  for (llvm::StringRef ending : endings)
    taken.insert(candidate + ending.str());
  return candidate;
}

std::string escapeComment(llvm::StringRef text) {
  std::string escaped;
  for (char character : text) {
    // '?' could start a trigraph.
    if (llvm::isPrint(character) && !llvm::StringRef("*?\\").contains(character))
      escaped += character;
    else
      escaped += "\\x" + llvm::utohexstr(static_cast<uint8_t>(character), true, /*Width=*/2);
  }
  return escaped;
}

std::string quote(llvm::StringRef text) {
  std::string literal = "\"";
  for (uint8_t byte : text.bytes()) {
    if (llvm::isPrint(char(byte)) && !llvm::StringRef("\"?\\").contains(char(byte)))
      literal += char(byte);
    else // Unlike a hexadecimal escape, an octal one ends after three digits.
      literal +=
          {'\\', char('0' + (byte >> 6)), char('0' + (byte >> 3 & 7)), char('0' + (byte & 7))};
  }
  return literal + '"';
}

std::string formatDimFlag(llvm::StringRef name, llvm::StringRef value) {
  return "--dim " + quoteForShell((name + "=" + value).str());
}

} // namespace tencast::bundle
