// Resizing, through small tables that place each pixel as LiteRT's arithmetic does, and local
// response normalisation.
#include "import/Arithmetic.h"
#include "import/tflite/Quantized.h"

namespace tencast::tflite {
namespace {

/// LiteRT interpolates int8 and int16 at positions with this many bits after the point.
constexpr int signedPositionBits = 10;
/// It interpolates uint8 in floats. With this many bits, a sum fits int32 and is within 1 of that.
constexpr int unsignedPositionBits = 11;

/// The height or the width.
struct ImageAxis {
  Node &node;
  int64_t axis;
  Expr input;
  Expr output;
  bool alignsCorners;
  bool isCentered; ///< Whether a pixel's position is that of its middle.

  /// With aligned corners, the scale is that between the distances of the first and last pixels.
  std::pair<Scalar, Scalar> getSpans(Point &at, ElementType type) const {
    Expr less = alignsCorners ? minimum(output - 1, 1) : 0;
    return {at.index(input - less, type), at.index(output - less, type)};
  }

  Scalar getScaledPosition(Point &at) const {
    auto [from, to] = getSpans(at, ElementType::Float32);
    Scalar scale = from / to;
    return (at.index(at[0], ElementType::Float32) + (isCentered ? 0.5 : 0)) * scale;
  }

  /// A list with an entry for each pixel of the output.
  Expected<Tensor> tabulate(StringRef what, llvm::function_ref<Scalar(Point &)> compute) const {
    constexpr int64_t maxStoredEntries = 1 << 16;
    Tensor table = node.map(output, compute);
    if (!input.isConstant() || !output.isConstant() || output.getConstantTerm() > maxStoredEntries)
      return table;
    return node.precompute(table, (what + llvm::Twine(axis)).str());
  }
};

template <typename Options>
Expected<std::vector<ImageAxis>> readImageAxes(Node &node) {
  const Options &options = node.getOptions<Options>();
  Tensor x = node.getInput(0);
  TENCAST_CHECK(checkRank(x, 4, 4, "the input"));
  TENCAST_TRY(Tensor given, node.conform(node.getInput(1), Expr(2), "'size'"));
  TENCAST_TRY(Exprs sizes, node.getShape(given, "size"));
  TENCAST_CHECK(checkShape({x.getExtent(0), sizes[0], sizes[1], x.getExtent(3)}));
  std::vector<ImageAxis> axes;
  for (int64_t axis : {1, 2}) {
    TENCAST_CHECK(node.require({x.getExtent(axis) - 1, sizes[axis - 1] - 1}, "an image is empty"));
    axes.push_back({node, axis, x.getExtent(axis), sizes[axis - 1], options.align_corners(),
                    options.half_pixel_centers()});
  }
  return axes;
}

Expected<Tensor> pickNearestPixels(const Tensor &x, const ImageAxis &axis) {
  Exprs shape = replace(x.getShape(), axis.axis, axis.output);
  // Only the inverse of a power of 2 is exact in a float.
  int64_t repeats = divideExactly(axis.output, axis.input).value_or(0).asConstant().value_or(0);
  if (!axis.alignsCorners && llvm::isPowerOf2_64(repeats))
    return axis.node.map(shape, [&](Point &at) {
      return at.read(x, replace(at.getPosition(), axis.axis, floorDiv(at[axis.axis], repeats)));
    });
  TENCAST_TRY(Tensor sources, axis.tabulate("sources", [&](Point &at) {
    Scalar position = axis.getScaledPosition(at);
    return axis.alignsCorners ? roundToInt(position) : position.to(ElementType::Int32);
  }));
  return axis.node.map(shape, [&](Point &at) {
    return at.gather(x, at.getPosition(), axis.axis, at.read(sources, at[axis.axis]));
  });
}

Expected<Tensor> lowerResizeNearest(Node &node) {
  TENCAST_TRY(auto axes, readImageAxes<schema::ResizeNearestNeighborOptions>(node));
  TENCAST_TRY(Tensor wide, pickNearestPixels(node.getInput(0), axes[1]));
  return pickNearestPixels(wide, axes[0]);
}

/// Where each pixel lies in the input: as a float, or in fixed point with `bits` after the point.
Expected<Tensor> findPixelPositions(const ImageAxis &axis, int bits) {
  return axis.tabulate("positions", [&](Point &at) {
    if (bits != signedPositionBits) {
      Scalar position = max(axis.getScaledPosition(at) - (axis.isCentered ? 0.5 : 0), 0);
      return bits == 0 ? position : roundToInt(position * (1 << bits));
    }
    auto [from, to] = axis.getSpans(at, ElementType::Int32);
    Scalar whole = from << bits;
    Scalar scale = (whole + (to >> 1)) / to;
    Scalar position = at.index(at[0], ElementType::Int32) * scale;
    return axis.isCentered ? max(position + (scale >> 1) - (1 << (bits - 1)), 0) : position;
  });
}

Expected<Tensor> interpolateFloats(const Tensor &x, const ImageAxis &axis) {
  TENCAST_TRY(Tensor positions, findPixelPositions(axis, 0));
  return axis.node.map(replace(x.getShape(), axis.axis, axis.output), [&](Point &at) {
    Scalar position = at.read(positions, at[axis.axis]);
    Scalar before = floor(position);
    Scalar weight = (position - before).to(x.type);
    auto read = [&](const Scalar &place) {
      return at.gather(x, at.getPosition(), axis.axis, place.to(ElementType::Int32));
    };
    Scalar first = read(before) * (1 - weight);
    return first + read(ceil(position)) * weight;
  });
}

/// In one pass, since what lay between two would be wider than the image.
Expected<Tensor> interpolateIntegers(Node &node, const Tensor &x, ArrayRef<ImageAxis> axes) {
  int bits = isSigned(x.type) ? signedPositionBits : unsignedPositionBits;
  int one = 1 << bits;
  for (const ImageAxis &axis : axes)
    TENCAST_CHECK(
        node.require({(INT32_MAX >> (bits + 1)) - axis.input, (INT32_MAX >> bits) - axis.output},
                     "an image of integers is too large"));
  TENCAST_TRY(Tensor rows, findPixelPositions(axes[0], bits));
  TENCAST_TRY(Tensor columns, findPixelPositions(axes[1], bits));
  ElementType wide = getInfo(x.type).bytes == 1 ? ElementType::Int32 : ElementType::Int64;
  return node.map({x.getExtent(0), axes[0].output, axes[1].output, x.getExtent(3)}, [&](Point &at) {
    auto blend = [&](const Scalar &position, ElementType type, auto read) {
      Scalar before = position >> bits;
      Scalar weight = (position & (one - 1)).to(type);
      Scalar first = read(before).to(type);
      Scalar rise = read(before + 1).to(type) - first;
      Scalar base = first << bits;
      return base + rise * weight;
    };
    Scalar column = at.read(columns, at[2]);
    Scalar sum = blend(at.read(rows, at[1]), wide, [&](const Scalar &line) {
      return blend(column, ElementType::Int32, [&](const Scalar &place) {
        return at.gather(x, at.getPosition(), {1, 2}, {line, place});
      });
    });
    return shiftAwayFromZero(sum, 2 * bits).to(x.type);
  });
}

Expected<Tensor> lowerResizeBilinear(Node &node) {
  TENCAST_TRY(auto axes, readImageAxes<schema::ResizeBilinearOptions>(node));
  if (axes[0].alignsCorners && axes[0].isCentered)
    return makeError("'align_corners' and 'half_pixel_centers' cannot both be set");
  Tensor x = node.getInput(0);
  if (!isFloat(x.type) && getInfo(x.type).bytes > 2)
    return makeError("interpolating {0} is not supported", getInfo(x.type).name);
  if (!isFloat(x.type))
    return interpolateIntegers(node, x, axes);
  TENCAST_TRY(Tensor wide, interpolateFloats(node.widen(x), axes[1]));
  TENCAST_TRY(Tensor result, interpolateFloats(wide, axes[0]));
  return node.cast(result, x.type);
}

/// LiteRT's reference kernel leaves out the last neighbour. This follows TensorFlow, and the kernel
/// that LiteRT runs by default.
Expected<Tensor> lowerLocalResponse(Node &node) {
  const auto &options = node.getOptions<schema::LocalResponseNormalizationOptions>();
  Tensor x = node.getInput(0);
  TENCAST_CHECK(checkMinRank(x, 1));
  if (options.radius() < 0)
    return makeError("the radius is negative");
  int64_t size = 2 * std::min<int64_t>(options.radius(), x.getShape().back().getRange().max) + 1;
  TENCAST_CHECK(checkShape(join({x.getShape(), Expr(size)})));
  return node.cast(normalizeLocally(node, node.widen(x), x.getRank() - 1, size, options.alpha(),
                                    options.bias(), options.beta()),
                   x.type);
}

} // namespace

Operators getImageOperators() {
  return {
      {"LOCAL_RESPONSE_NORMALIZATION", "f", lowerLocalResponse},
      {"RESIZE_BILINEAR", "nx", lowerResizeBilinear},
      {"RESIZE_NEAREST_NEIGHBOR", "ax", lowerResizeNearest},
  };
}

} // namespace tencast::tflite
