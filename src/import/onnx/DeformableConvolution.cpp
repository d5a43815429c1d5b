// DeformConv. It samples the taps of all windows into one line of pixels, with channels innermost,
// and convolves that line with a stride of one window.
#include "import/Pinning.h"
#include "import/onnx/Convolution.h"

namespace tencast::onnx {
namespace {

/// A sample reads two elements along each axis.
constexpr int64_t maxDeformedAxes = 5;
/// A sample that is moved to the outermost of this many zeros reads nothing but zeros.
constexpr int64_t zerosAroundImage = 2;

/// `[N, C, spatial...]` as `[N, padded pixels, C]`. It is stored, so that a sample reads whole
/// vectors of channels, and tests no bounds.
Tensor storePadded(Node &node, const Tensor &x, ArrayRef<Expr> padded) {
  Tensor image = node.map(join({x.getExtent(0), padded, x.getExtent(1)}), [&](Point &at) {
    Exprs source{at[0], at.getPosition().back()};
    for (const Expr &index : ArrayRef(at.getPosition()).slice(1, padded.size()))
      source.push_back(index - zerosAroundImage);
    return at.read(x, source, graph::getBoundsGuards(source, x.getShape()));
  });
  return node.reshape(pin(image), {x.getExtent(0), product(padded), x.getExtent(1)});
}

/// Where the samples lie. Each tensor is `[N, offset group, tap, outputs...]`.
struct DeformedTaps {
  Tensor corners;    ///< The first of the padded pixels around the sample.
  Tensors fractions; ///< For each axis, the weight of the second pixel along it.
};

DeformedTaps placeTaps(Node &node, const Window &window, const Tensor &offsets,
                       ArrayRef<Expr> shape, ArrayRef<Expr> padded) {
  Exprs taps = window.getSizes();
  int64_t rank = std::ssize(taps);
  auto locate = [&](Point &at, int64_t axis) {
    ArrayRef<Expr> output = ArrayRef(at.getPosition()).take_back(rank);
    Expr source = window.axes[axis].getSource(output[axis], delinearize(at[2], taps)[axis]);
    Expr row = (at[1] * product(taps) + at[2]) * rank + axis;
    Scalar start = at.index(source, ElementType::Int32).to(offsets.type);
    Scalar position = start + at.read(offsets, join({{at[0], row}, output}));
    Scalar end = at.index(padded[axis] - 2 * zerosAroundImage, offsets.type);
    return clamp(position, double(-zerosAroundImage), end);
  };
  DeformedTaps placed;
  placed.corners = node.map(shape, [&](Point &at) {
    Scalar corner = at.index(0);
    for (int64_t axis = 0; axis < rank; ++axis) {
      Scalar pixel = floor(locate(at, axis)).to(ElementType::Int32).to(ElementType::Int64);
      corner = corner * at.index(padded[axis]);
      corner = corner + pixel + double(zerosAroundImage);
    }
    return corner;
  });
  for (int64_t axis = 0; axis < rank; ++axis)
    placed.fractions.push_back(node.map(shape, [&](Point &at) {
      Scalar position = locate(at, axis);
      return position - floor(position);
    }));
  return placed;
}

/// Interpolates between the pixels from `offset` on, along the axes that have these strides.
Scalar interpolateFrom(const Expr &offset, ArrayRef<Expr> strides, ArrayRef<Scalar> fractions,
                       llvm::function_ref<Scalar(const Expr &offset)> read) {
  if (strides.empty())
    return read(offset);
  auto weigh = [&](const Expr &step, const Scalar &weight) {
    return weight *
           interpolateFrom(offset + step, strides.drop_front(), fractions.drop_front(), read);
  };
  Scalar first = weigh(0, 1 - fractions.front());
  return first + weigh(strides.front(), fractions.front());
}

} // namespace

Expected<Tensor> lowerDeformConv(Node &node) {
  Tensor filter = node.widen(node.getInput(1));
  TENCAST_CHECK(checkRank(node.getInput(0), 3, 2 + maxDeformedAxes, "the input"));
  TENCAST_TRY(Window window, readFilterWindow(node, node.getInput(0), filter));
  TENCAST_TRY(int64_t groups, node.getCount("group", 1));
  TENCAST_TRY(int64_t offsetGroups, node.getCount("offset_group", 1));
  TENCAST_TRY(Tensor x, conformToFilter(node, node.widen(node.getInput(0)), filter, groups));
  TENCAST_TRY(Expr sharing, node.divide(x.getExtent(1), offsetGroups,
                                        "the channels do not fill whole offset groups"));
  TENCAST_CHECK(window.slide(node, x.getShape().drop_front(2), /*isPool=*/false));
  const Expr &batch = x.getExtent(0);
  Exprs outputs = window.getOutputs();
  int64_t rank = std::ssize(outputs);
  TENCAST_CHECK(checkShape(join({window.getSizes(), {offsetGroups, rank}})));
  Expr taps = product(window.getSizes());
  Exprs maskShape = join({{batch, taps * offsetGroups}, outputs});
  TENCAST_TRY(Tensor offsets, node.conform(node.widen(node.getInput(2)),
                                           replace(maskShape, 1, maskShape[1] * rank), "'offset'"));
  Tensor mask = node.getInput(4);
  if (mask) {
    TENCAST_TRY(mask, node.conform(node.widen(mask), maskShape, "the mask"));
  }
  Exprs shape = join({batch, outputs, {taps, offsetGroups, sharing}});
  TENCAST_CHECK(checkShape(shape));
  auto padded = llvm::map_to_vector<4>(
      x.getShape().drop_front(2), [](const Expr &extent) { return extent + 2 * zerosAroundImage; });
  TENCAST_CHECK(checkShape(join({x.getShape().take_front(2), padded})));

  Tensor image = storePadded(node, x, padded);
  DeformedTaps placed =
      placeTaps(node, window, offsets, join({{batch, offsetGroups, taps}, outputs}), padded);
  Exprs strides = getDenseStrides(padded);
  Expr corner = Expr::operand(0, product(padded) - getOffset(Exprs(rank, 1), strides));
  Tensor samples = node.map(shape, [&](Point &at) {
    ArrayRef<Expr> output = ArrayRef(at.getPosition()).slice(1, rank);
    const Expr &tap = at[rank + 1];
    const Expr &group = at[rank + 2];
    Exprs place = join({{at[0], group, tap}, output});
    Scalar first = at.read(placed.corners, place);
    auto fractions = llvm::map_to_vector(
        placed.fractions, [&](const Tensor &along) { return at.read(along, place); });
    Scalar sample = interpolateFrom(corner, strides, fractions, [&](const Expr &pixel) {
      return at.readAt(image, {at[0], pixel, group * sharing + at[rank + 3]}, first);
    });
    return mask ? sample * at.read(mask, join({{at[0], group * taps + tap}, output})) : sample;
  });

  Tensor line = node.reshape(pin(samples), {batch, product(outputs) * taps, x.getExtent(1)});
  filter = node.reshape(filter, {filter.getExtent(0), filter.getExtent(1), taps});
  graph::ConvWindow conv{{taps.getConstantTerm()}, {1}, {0}, groups};
  TENCAST_TRY(Tensor y,
              emitConv(node, line, node.transpose(filter, {2, 1, 0}), conv, product(outputs)));
  y = node.reshape(y, join({{batch, filter.getExtent(0)}, outputs}));
  TENCAST_TRY(y, addBias(node, y, node.getInput(3)));
  return node.cast(y, node.getInput(0).type);
}

} // namespace tencast::onnx
