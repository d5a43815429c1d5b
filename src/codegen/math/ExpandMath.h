// The pass `expand-math`: inlines what LLVM would compile to a library call, which a bundle may not
// make. In each `llvm.func`, on scalars and 1-D vectors,
//
//   %y = math.rsqrt %x : vector<8xf32>
//
// becomes
//
//   %root = math.sqrt %x : vector<8xf32>
//   %y = arith.divf %one, %root : vector<8xf32>
//
// f16 and bf16 are computed in f32, and held as i16 unless the CPU converts them.
// docs/numerics.md lists the functions and their errors.
#pragma once

#include <cstdint>
#include <memory>

namespace mlir {
class Pass;
} // namespace mlir

namespace tencast::codegen {

/// Whose instructions `graph.rescale` takes on vectors.
enum class Rescaling : uint8_t { Plain, AArch64, Neon, Helium, Avx2 };

/// What a target computes without a formula. The defaults give right results on every target.
struct MathInstructions {
  bool hasRounding = false; ///< floor, ceil, trunc and roundeven.
  unsigned floatBits = 64;  ///< Of the widest float.
  bool convertsF16 = false; ///< To and from f32.
  Rescaling rescaling = Rescaling::Plain;
};

std::unique_ptr<mlir::Pass> createExpandMathPass(const MathInstructions &available = {});

} // namespace tencast::codegen
