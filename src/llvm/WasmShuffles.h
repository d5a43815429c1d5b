// Shuffles of short vectors, in the forms that WebAssembly's engines have single instructions for.
#pragma once

namespace llvm {
class ShuffleVectorInst;
class Value;
} // namespace llvm

namespace tencast::native {

/// WebAssembly shuffles only whole vectors, and LLVM fills those up with the first byte. An engine
/// then sees no pattern that it knows, and looks the bytes up in tables, which takes up to twelve
/// instructions. This fills them up to such a pattern. Gives the new value, or null.
llvm::Value *completeShuffle(llvm::ShuffleVectorInst &shuffle);

} // namespace tencast::native
