// The vocabulary of quantised arithmetic, which follows LiteRT's reference kernels. Between
// quantised types it needs no float when the model runs.
#pragma once

#include "import/tflite/FixedMath.h"
#include "import/tflite/Node.h"

namespace tencast::tflite {

using Activation = schema::ActivationFunctionType;

/// The real numbers to which a fused activation clamps.
struct Bounds {
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();
};

/// Fails for an activation that is not a clamp.
Expected<Bounds> getBounds(Activation activation);
/// Clamps a float or a plain integer.
Scalar clamp(const Scalar &x, Bounds bounds);
/// The integers that stand for the numbers within the bounds.
Interval getRange(const QuantizedType &type, Bounds bounds = {});

/// An element less its zero point, as an int32.
Scalar center(const Scalar &element, const QuantizedType &type);
/// The reverse, from an int32 or an int64: adds the zero point, clamps and narrows.
Scalar toStorage(const Scalar &centered, const QuantizedType &type, Bounds bounds = {});
Scalar requantize(const Scalar &element, const QuantizedType &from, const QuantizedType &to);

/// The nearest int32 to a float, with ties away from zero. It saturates.
Scalar roundToInt(const Scalar &x);
Scalar quantize(const Scalar &real, const QuantizedType &type);
Scalar dequantize(const Scalar &element, const QuantizedType &type);

/// A list with a number for each channel, or a scalar if they are all equal.
template <typename Number>
Tensor makeParameter(Node &node, ArrayRef<Number> numbers, StringRef what) {
  if (numbers.empty() || !llvm::all_equal(numbers))
    return node.makeConstant(numbers, what);
  return node.reshape(node.makeConstant(numbers.take_front(), what), {});
}

/// A tensor's scales, and its zero points as int32, made to broadcast over a tensor of `rank`.
Tensor spreadScales(Node &node, const Quantization &quantization, int64_t rank);
Tensor spreadZeroPoints(Node &node, const Quantization &quantization, int64_t rank);
/// These take any number of scales. A tensor with none is only cast.
Tensor center(Node &node, const Tensor &x, const Quantization &quantization);
Tensor dequantize(Node &node, const Tensor &x, const Quantization &quantization);
/// The node's input `i` as float32, if it is a hybrid layer's weights or holds floats.
Expected<Tensor> dequantizeWeights(Node &node, size_t i);

using ScalarFunction = llvm::function_ref<Scalar(Scalar)>;

/// A constant list, computed now. `entry` gets an int32 that counts up from `first`.
Expected<Tensor> makeTable(Node &node, int64_t first, int64_t count, ScalarFunction entry);
/// The index is clamped.
inline Scalar readTable(Point &at, const Tensor &table, const Scalar &index) {
  return at.gather(table, Expr(0), 0, index);
}
/// Applies a function to 8-bit elements through a table. It gets them as int32, and may use floats.
Expected<Tensor> lookUp(Node &node, const Tensor &x, ScalarFunction function);

/// A table of a real function over the range of int16, which `interpolate` reads. The output's
/// zero point is 0. The function gets and gives floats of the type `precision`.
Expected<Tensor> makeInterpolationTable(Node &node, double inputScale, int64_t inputZeroPoint,
                                        double outputScale, ElementType precision,
                                        ScalarFunction function);
/// From an int32 in the range of int16 to another.
Scalar interpolate(Point &at, const Tensor &table, const Scalar &x);

/// Applies a real function to the node's first input: directly if that holds floats, and through a
/// table if it is quantised.
Expected<Tensor> applyFunction(Node &node, ScalarFunction function);

} // namespace tencast::tflite
