// Tells the two encodings apart by the number of digits.
#include "import/stablehlo/Booleans.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/MathExtras.h"

namespace tencast::stablehlo {
namespace {

using llvm::StringRef;

/// The number of elements if `text` goes on as in `"> : tensor<4x4xi1>`, and otherwise 0.
uint64_t countBooleans(StringRef text) {
  for (StringRef token : {"\"", ">", ":", "tensor", "<"})
    if (text = text.ltrim(); !text.consume_front(token))
      return 0;
  uint64_t count = 1;
  for (uint64_t extent = 0; !text.consumeInteger(10, extent) && text.consume_front("x");)
    count = llvm::SaturatingMultiply(count, extent);
  return text.starts_with("i1>") ? count : 0;
}

/// The first element is the lowest bit of the first byte.
std::string packBits(StringRef bytes) {
  std::string bits(llvm::divideCeil(bytes.size(), 8), 0);
  for (auto [index, byte] : llvm::enumerate(bytes))
    bits[index / 8] = char(bits[index / 8] | (byte != 0) << index % 8);
  return bits;
}

std::string unpackBits(StringRef bits, uint64_t count) {
  std::string bytes(count, 0);
  for (auto [index, byte] : llvm::enumerate(bytes))
    byte = char(bits[index / 8] >> index % 8 & 1);
  return bytes;
}

} // namespace

std::string encodeBooleans(StringRef text, BooleanEncoding wanted) {
  constexpr StringRef opening = "dense<\"0x";
  bool packs = wanted == BooleanEncoding::Bits;
  std::string result;
  result.reserve(text.size());
  for (size_t start = 0; (start = text.find(opening)) != StringRef::npos;) {
    result += text.take_front(start + opening.size());
    StringRef digits = text.slice(start + opening.size(), text.find('"', start + opening.size()));
    text = text.drop_front(start + opening.size() + digits.size());
    uint64_t count = countBooleans(text);
    uint64_t otherSize = packs ? count : llvm::divideCeil(count, 8);
    std::string data;
    if (count > 0 && digits.size() % 2 == 0 && digits.size() / 2 == otherSize &&
        llvm::tryGetFromHex(digits, data))
      result += llvm::toHex(packs ? packBits(data) : unpackBits(data, count));
    else
      result += digits;
  }
  result += text;
  return result;
}

} // namespace tencast::stablehlo
