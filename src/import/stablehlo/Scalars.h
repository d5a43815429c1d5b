// The operations on single elements, as they stand in maps and in the regions of other operations.
#pragma once

#include "import/stablehlo/Node.h"

namespace tencast::stablehlo {

using Scalars = SmallVector<Scalar, 4>;

/// Fails unless the region takes and gives scalars of these types, through elementwise operations.
/// Here and below, a complex value of a region is two scalars.
Error checkScalarRegion(mlir::Region &region, ArrayRef<ElementType> arguments,
                        ArrayRef<ElementType> results);
/// The region must have passed that check. If the arguments are wider floats than it declares, all
/// its values of that type are as wide.
Scalars evaluate(Point &at, mlir::Region &region, ArrayRef<Scalar> arguments);

using Combine = std::function<Values(graph::Body &, ValueRange, ValueRange)>;
/// For the graph's ops: a region that takes two elements of each of the `inputs`, which must last.
Combine fromRegion(mlir::Region &region, ArrayRef<Tensor> inputs);

/// As `convert` does: a float saturates at the ends of any integer type.
Scalar convertNumber(const Scalar &x, ElementType type);

/// Whether `op`, which may be null, is elementwise and computes 16-bit floats in float32.
bool isArithmetic(Operation *op);

/// An integer that is ordered as IEEE's `totalOrder` has the float.
Scalar getOrderKey(const Scalar &x);

/// A graph op's elements, with the types of its inputs.
Scalars toScalars(graph::Body &body, ValueRange elements, ArrayRef<Tensor> inputs);

inline Values getValues(ArrayRef<Scalar> scalars) {
  return llvm::map_to_vector<4>(scalars, std::mem_fn(&Scalar::getValue));
}
inline Values getValues(ArrayRef<Tensor> tensors) {
  return llvm::map_to_vector<4>(tensors, std::mem_fn(&Tensor::value));
}
inline SmallVector<ElementType> getTypes(ArrayRef<Tensor> tensors) {
  return llvm::map_to_vector(tensors, std::mem_fn(&Tensor::type));
}
/// A graph op's results, with the types of its inputs.
Tensors toTensors(ValueRange results, ArrayRef<Tensor> inputs);

/// Gives them all the first one's shape, which they must have.
Error conformAll(Node &node, llvm::MutableArrayRef<Tensor> tensors);

/// Casts an input to the type of a result, which may only be a wider one of its kind. Each part of
/// a complex result counts.
Expected<Tensor> promote(Node &node, const Tensor &input, size_t result);

ElementType getUnsignedType(int64_t bits);

} // namespace tencast::stablehlo
