// The pass that quantises or rounds the layers of a model, as the user asked.
#pragma once

#include "passes/PrecisionRequest.h"

namespace mlir {
class Pass;
} // namespace mlir

namespace tencast::passes {

/// Fewer weights than this are not worth the error of quantising them alone.
constexpr int64_t minQuantizedWeights = 1024;

/// On a product whose factors have been rounded to TF32, which is no type of ours.
constexpr llvm::StringLiteral tf32Attribute = "graph.tf32";
/// On a product whose factors have been rounded to float16. It may add a few terms in that type.
constexpr llvm::StringLiteral halfSumsAttribute = "graph.half_sums";

struct Lowering {
  /// The names in the calibration profile for which the function has no product.
  std::vector<std::string> unmatched;
  bool hasQuantizedWeights = false; ///< Whether `Precision::weightBits` changed a layer.
  bool hasRounding = false;         ///< Whether `Precision::rounding` did.
};

/// `lower-precision`: carries out the function's request, removes it, and says in `report` what it
/// did. A layer is a product with float weights, or a lookup in a table of floats. Unlike every
/// other pass, this changes what the model means.
///
///     dot(x, w)   =>   dot(x, float(round(w / scale)) * scale)
std::unique_ptr<mlir::Pass> createLowerPrecisionPass(Lowering *report = nullptr);

} // namespace tencast::passes
