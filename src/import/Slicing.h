// Slices, splits and pads, whose bounds may follow the dimensions or the data.
#pragma once

#include "import/NodeBuilder.h"

namespace tencast::importer {

/// Further from zero than any extent, yet safe to add to one. Exporters write "to the end" as the
/// largest int64, or int32.
inline constexpr int64_t farAway = int64_t(1) << 50;

/// The starts or the ends of a slice. A negative one counts from the end of its axis.
struct SliceBounds {
  Tensor operand; ///< Where to read those that are not known.
  SmallVector<std::optional<Expr>> known;

  /// A list of more than `longest` must be known while compiling.
  static Expected<SliceBounds> read(NodeBuilder &node, const Tensor &operand, int64_t longest,
                                    StringRef name);
};

/// The origin, the extent and the step for `TensorBuilder::slice`, from bounds number `i`. A start
/// before the axis is taken as `lowestStart`: NumPy's is -1 for a negative step, and ONNX's 0.
Expected<std::tuple<Expr, Expr, int64_t>> resolveSlice(NodeBuilder &node, const SliceBounds &starts,
                                                       const SliceBounds &ends, size_t i,
                                                       int64_t step, const Expr &extent,
                                                       const Expr &lowestStart);

/// Removes axes that must be of extent 1, or all such axes if none is given.
Expected<Tensor> squeezeAsAsked(TensorBuilder &node, const Tensor &x, Ints axes);

/// Sets the node's outputs to parts of these sizes, which are at least one, and gives the first.
Expected<Tensor> splitAxis(NodeBuilder &node, const Tensor &x, int64_t axis, ArrayRef<Expr> sizes);

/// As NumPy names them.
enum class PadMode : uint8_t { Constant, Reflect, Edge, Wrap, Symmetric };

/// From a list of the pads before each of `axes`, and then those after. Where only a run can tell
/// them, the padded extent is a new dimension, and the pad before, which may be negative, is the
/// difference of two.
Expected<Exprs> resolvePads(NodeBuilder &node, const Tensor &x, const Tensor &given,
                            ArrayRef<int64_t> axes);
/// `pads` is as above. A `value` that is null stands for zero, here and below.
Expected<Tensor> padTensor(TensorBuilder &node, const Tensor &x, ArrayRef<int64_t> axes,
                           ArrayRef<Expr> pads, PadMode mode, const Tensor &value);
Tensor padWithValue(TensorBuilder &node, const Tensor &x, ArrayRef<Expr> before,
                    ArrayRef<Expr> shape, const Tensor &value);

} // namespace tencast::importer
