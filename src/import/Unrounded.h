// 16-bit floats that are held in float32 between operators, as in ONNX Runtime. Such a tensor or
// scalar has a 16-bit `type`, and a float32 `value`.
#pragma once

#include "import/Tensor.h"

namespace tencast::importer {

inline bool isHalf(ElementType type) {
  return type == ElementType::Float16 || type == ElementType::BFloat16;
}

inline bool isUnrounded(const Tensor &tensor) {
  return isHalf(tensor.type) && graph::getElementType(tensor.value).isF32();
}

/// Holds 16-bit floats in float32, and leaves other tensors as they are.
Tensor holdUnrounded(graph::Builder &builder, const Tensor &tensor);

/// Gives tensors of one type one form: if any is unrounded, all become so.
void holdAlike(graph::Builder &builder, llvm::MutableArrayRef<Tensor> tensors);

/// The tensor, stored in its own type. Where it extends or updates one that is stored so, as with a
/// key-value cache, only the new elements are rounded, and the work can be done in place.
Tensor roundToType(graph::Builder &builder, const Tensor &tensor);

} // namespace tencast::importer
