// The words of the symbol table's JSON that its writer and its reader share.
#pragma once

#include "bundle/SymbolTable.h"

#include "llvm/Support/JSON.h"

#include <array>

namespace tencast::bundle {

constexpr int64_t formatVersion = 1;
/// A reader of version 1 ignores `device`, and would hand a GPU's code the host's memory.
constexpr int64_t gpuFormatVersion = 2;

/// By the values of `Category` and `Length`.
constexpr std::array<llvm::StringLiteral, 4> categoryNames = {"constant", "placeholder",
                                                              "activation", "view"};
constexpr std::array<llvm::StringLiteral, 3> lengthNames = {"whole", "partial", "padded"};

/// Names come from the model, and need not be UTF-8.
inline std::string toText(llvm::StringRef name) {
  return llvm::json::isUTF8(name) ? name.str() : llvm::json::fixUTF8(name);
}

/// What the JSON adds to a symbol's offset: those of a contiguous bundle count from its block.
inline int64_t getRegionStart(const SymbolTable &symbols, const Symbol &symbol) {
  Category region = symbol.category == Category::View ? symbol.baseCategory : symbol.category;
  std::optional<Block> block = symbols.getBlock();
  if (!block || region == Category::Constant)
    return 0;
  return region == Category::Placeholder ? block->placeholders : block->activations;
}

} // namespace tencast::bundle
