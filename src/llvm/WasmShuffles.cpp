// Matches a shuffle's bytes against half or all of each pattern that engines know.
#include "llvm/WasmShuffles.h"

#include "llvm/Analysis/VectorUtils.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/IntrinsicsWebAssembly.h"

#include <array>

namespace tencast::native {
namespace {

constexpr int wasmVectorBytes = 16;

/// For each byte of the result, one of the two operands' 32.
using BytePattern = std::array<int, wasmVectorBytes>;

/// The interleavings of the operands' low halves, and of their high ones.
std::vector<BytePattern> listKnownPatterns() {
  std::vector<BytePattern> patterns;
  for (int half : {0, wasmVectorBytes / 2}) {
    for (int size : {1, 2, 4, 8}) {
      BytePattern &pattern = patterns.emplace_back();
      for (int at = 0; at < wasmVectorBytes; ++at)
        pattern[at] = at / size % 2 * wasmVectorBytes + half + at / (2 * size) * size + at % size;
    }
  }
  return patterns;
}

int countBytes(llvm::Value *vector) {
  return int(vector->getType()->getPrimitiveSizeInBits().getFixedValue() / 8);
}

llvm::Value *fillUp(llvm::IRBuilder<> &builder, llvm::Value *vector) {
  int bytes = countBytes(vector);
  return builder.CreateShuffleVector(
      builder.CreateBitCast(vector, llvm::FixedVectorType::get(builder.getInt8Ty(), bytes)),
      llvm::createSequentialMask(0, bytes, wasmVectorBytes - bytes));
}

} // namespace

llvm::Value *completeShuffle(llvm::ShuffleVectorInst &shuffle) {
  int elementBytes = int(shuffle.getType()->getScalarSizeInBits() / 8);
  int operandBytes = countBytes(shuffle.getOperand(0));
  int resultBytes = countBytes(&shuffle);
  if (elementBytes == 0 || operandBytes >= wasmVectorBytes || resultBytes > wasmVectorBytes ||
      !llvm::isPowerOf2_32(operandBytes) || !llvm::isPowerOf2_32(resultBytes) ||
      shuffle.isIdentityWithExtract() || shuffle.isIdentityWithPadding() ||
      llvm::getSplatIndex(shuffle.getShuffleMask()) == 0)
    return nullptr;
  llvm::SmallVector<int> wanted;
  llvm::narrowShuffleMaskElts(elementBytes, shuffle.getShuffleMask(), wanted);
  auto agrees = [&](int source, int known) {
    return source < 0 || source / operandBytes * wasmVectorBytes + source % operandBytes == known;
  };

  static const std::vector<BytePattern> patterns = listKnownPatterns();
  // An instruction that widens can read the upper half where it lies.
  for (int start = 0; start + resultBytes <= wasmVectorBytes; start += wasmVectorBytes / 2) {
    for (const BytePattern &pattern : patterns) {
      if (!std::ranges::equal(wanted, llvm::ArrayRef(pattern).slice(start, resultBytes), agrees))
        continue;
      llvm::IRBuilder<> builder(&shuffle);
      llvm::Value *first = fillUp(builder, shuffle.getOperand(0));
      llvm::SmallVector<llvm::Value *> operands = {
          first, llvm::isa<llvm::UndefValue>(shuffle.getOperand(1))
                     ? first
                     : fillUp(builder, shuffle.getOperand(1))};
      for (int source : pattern)
        operands.push_back(builder.getInt32(source));
      llvm::Value *whole = builder.CreateIntrinsic(llvm::Intrinsic::wasm_shuffle, operands);
      return builder.CreateBitCast(
          builder.CreateShuffleVector(whole, llvm::createSequentialMask(start, resultBytes, 0)),
          shuffle.getType());
    }
  }
  return nullptr;
}

} // namespace tencast::native
