// Transposed convolutions, which spread each input over a window. An output gets only the products
// that belong to it: zeros between inputs or taps would turn an infinity into NaN in its
// neighbours.
#include "graph/Contraction.h"
#include "import/Convolution.h"
#include "import/Pinning.h"
#include "interpreter/ConstantFloats.h"

#include <cmath>
#include <numeric>

namespace tencast::importer {
namespace {

/// With fewer columns than this, a product uses at most half of a vector of 16 floats.
constexpr int64_t minPhasedColumns = 9;

/// A transposed convolution along one axis, as plain ones. The taps `phase`, `phase + period` and
/// so on meet at the outputs `step * stride + phase * dilation`, which no other phase reaches.
struct PhasedAxis {
  explicit PhasedAxis(const WindowAxis &axis)
      : axis(axis), divisor(std::gcd(axis.stride, axis.dilation)), period(axis.stride / divisor),
        dilation(axis.dilation / divisor), phases(std::min(period, axis.size)),
        firstStep(ceilDiv(axis.before - (phases - 1) * axis.dilation, axis.stride)),
        steps(maximum(floorDiv(axis.before + axis.output - 1, axis.stride) - firstStep + 1, 0)) {}

  /// The phase that reaches a position of the unpadded result, if `divisor` divides it.
  Expr getPhase(const Expr &position) const {
    // The inverse of the dilation modulo the period, by Euclid's algorithm.
    int64_t inverse = 1;
    for (int64_t x = dilation, y = period, other = 0; y != 0; x = std::exchange(y, x % y))
      inverse = std::exchange(other, inverse - x / y * other);
    return mod(mod(floorDiv(position, divisor), period) * llvm::mod(inverse, period), period);
  }

  WindowAxis axis;
  int64_t divisor;
  int64_t period;
  int64_t dilation; ///< Of the plain convolutions.
  int64_t phases;
  Expr firstStep;
  Expr steps;
};

/// Neighbouring phases of one axis that have equally many taps.
struct PhaseRun {
  int64_t first;
  int64_t count;
  int64_t taps;
};
using PhaseBox = SmallVector<PhaseRun>;

/// Where the period does not divide the window, the first phases have one tap more.
SmallVector<PhaseBox> getPhaseBoxes(ArrayRef<PhasedAxis> axes) {
  SmallVector<PhaseBox> boxes(1);
  for (const PhasedAxis &phased : axes) {
    int64_t taps = phased.axis.size / phased.period;
    int64_t longer = phased.axis.size % phased.period;
    for (const PhaseBox &box : std::exchange(boxes, {}))
      for (PhaseRun run : {PhaseRun{0, longer, taps + 1}, {longer, phased.phases - longer, taps}})
        if (run.count > 0) {
          boxes.push_back(box);
          boxes.back().push_back(run);
        }
  }
  return boxes;
}

/// The channels of a tensor that holds a box's phases: [group, phases..., channel].
Exprs getPhasedChannels(const PhaseBox &box, const Expr &groups, const Expr &groupOutputs) {
  Exprs channels{groups};
  llvm::append_range(channels, llvm::map_range(box, std::mem_fn(&PhaseRun::count)));
  channels.push_back(groupOutputs);
  return channels;
}

/// An output, from `[N, channels..., steps...]`. Zero where it belongs to another box, or to none.
Scalar readPhases(Point &point, ArrayRef<PhasedAxis> axes, const PhaseBox &box,
                  const Tensor &part) {
  const Expr &groupOutputs = part.getExtent(2 + std::ssize(axes));
  bool isOneGroup = part.getExtent(1) == 1;
  Exprs at = {point[0], isOneGroup ? 0 : floorDiv(point[1], groupOutputs)};
  Exprs steps;
  Exprs guards;
  for (auto [phased, run, index] :
       llvm::zip_equal(axes, box, llvm::drop_begin(point.getPosition(), 2))) {
    Expr position = index + phased.axis.before;
    Expr phase = phased.getPhase(position);
    Expr start = phased.axis.dilation == 1 ? position : position - phase * phased.axis.dilation;
    steps.push_back(floorDiv(start, phased.axis.stride) - phased.firstStep);
    at.push_back(run.count == 1 ? 0 : phase - run.first);
    guards.append(
        {-mod(position, phased.divisor), phase - run.first, run.first + run.count - 1 - phase});
  }
  at.push_back(isOneGroup ? point[1] : mod(point[1], groupOutputs));
  return point.read(part, join({at, steps}), guards);
}

/// Each element of the image sums the blocks that have a tap on it. `columns` is
/// `[N, channels * taps, blocks]`. The sums are done phase by phase, which visits only those taps,
/// and reads neighbouring blocks for neighbouring sums.
Expected<Tensor> addWindows(TensorBuilder &emitter, const Tensor &columns,
                            ArrayRef<PhasedAxis> axes, ArrayRef<Expr> blocks,
                            ArrayRef<Expr> shape) {
  PhaseBox box;
  Exprs sizes;
  Exprs steps;
  Exprs taps;
  for (const PhasedAxis &phased : axes) {
    box.push_back({0, phased.phases, llvm::divideCeilSigned(phased.axis.size, phased.period)});
    sizes.push_back(phased.axis.size);
    steps.push_back(phased.steps);
    taps.push_back(box.back().taps);
  }
  Exprs phasedShape = join({shape[0], getPhasedChannels(box, 1, shape[1]), steps});
  TENCAST_CHECK(checkShape(join({phasedShape, taps})));
  size_t rank = axes.size();
  Tensor terms = emitter.map(join({phasedShape, taps}), [&](Point &point) {
    ArrayRef<Expr> at = point.getPosition();
    Exprs tap;
    Exprs block;
    for (auto [phased, phase, step, turn] :
         llvm::zip_equal(axes, at.slice(2, rank), at.slice(3 + rank, rank), at.take_back(rank))) {
      tap.push_back(phase + turn * phased.period);
      block.push_back(phased.firstStep + step - turn * phased.dilation);
    }
    Expr row = at[2 + rank] * product(sizes) + getOffset(tap, getDenseStrides(sizes));
    return point.read(columns, {at[0], row, getOffset(block, getDenseStrides(blocks))},
                      graph::getBoundsGuards(join({tap, block}), join({sizes, blocks})));
  });
  Ints summed = getAxisRange(std::ssize(phasedShape), terms.getRank());
  Tensor sums = emitter.squeeze(emitter.reduce(terms, summed, Reduction::Sum), summed);
  return emitter.map(shape, [&](Point &point) { return readPhases(point, axes, box, sums); });
}

class TransposedConv {
public:
  /// `filter` is `[C, M / groups, window...]`.
  TransposedConv(TensorBuilder &emitter, Tensor x, Tensor filter, const SlidingWindow &window,
                 int64_t groups)
      : emitter(emitter), x(x), filter(filter), axes(window.axes.begin(), window.axes.end()),
        groups(groups), groupInputs(floorDiv(filter.getExtent(0), groups)),
        groupOutputs(filter.getExtent(1)),
        shape(join({{x.getExtent(0), groupOutputs * groups}, window.getOutputs()})) {}

  /// One plain convolution for each box of phases, which it computes as further channels.
  Expected<Tensor> emitByPhases() {
    SmallVector<PhaseBox> boxes = getPhaseBoxes(axes);
    Tensors parts;
    for (const PhaseBox &box : boxes) {
      TENCAST_TRY(Tensor part, convolvePhases(box, parts.empty() ? countLayerWeights() : 0));
      parts.push_back(part);
    }
    Tensor y = emitter.map(shape, [&](Point &point) {
      Scalar sum = readPhases(point, axes, boxes[0], parts[0]);
      for (auto [box, part] : llvm::drop_begin(llvm::zip_equal(boxes, parts)))
        sum = sum + readPhases(point, axes, box, part);
      return sum;
    });
    // A dilation shuffles the phases, and they could then not be transposed in whole vectors.
    auto isShuffled = [](const PhasedAxis &phased) {
      return phased.axis.stride > 1 && phased.axis.dilation > 1;
    };
    if (llvm::none_of(axes, isShuffled))
      return y;
    Ints order = getChannelsLast(x.getRank());
    return emitter.transpose(pin(emitter.transpose(y, order)), graph::invertPermutation(order));
  }

  /// Whether the phases' convolutions would leave most of each vector empty, and one of all taps
  /// would not.
  bool hasFewOutputs() const {
    SmallVector<PhaseBox> boxes = getPhaseBoxes(axes);
    Expr columns = product(getPhasedChannels(boxes.front(), 1, groupOutputs));
    return groups == 1 && provablyLess(columns, minPhasedColumns) &&
           columns != product(filter.getShape().drop_front());
  }

  /// Adds up each input's products with all taps, which one pointwise convolution gives.
  Expected<Tensor> emitByPointwiseConv() {
    size_t rank = axes.size();
    Expr rows = product(filter.getShape().drop_front());
    Tensor matrix = emitter.reshape(filter, {groupInputs, rows});
    Tensor weights = emitter.map(join({Exprs(rank, 1), matrix.getShape()}),
                                 [&](Point &point) { return point.read(matrix); });
    graph::ConvWindow conv{Ints(rank, 1), Ints(rank, 1), Exprs(rank, 0)};
    ArrayRef<Expr> pixels = x.getShape().drop_front(2);
    TENCAST_TRY(Tensor y, emitConv(emitter, emitter.transpose(x, getChannelsLast(x.getRank())),
                                   weights, conv, pixels));
    markLayer(weights, countLayerWeights());
    return addWindows(emitter, emitter.reshape(pin(y), {shape[0], rows, product(pixels)}), axes,
                      pixels, shape);
  }

  /// The same by a matrix product, which takes any filter.
  Expected<Tensor> emitByProduct() {
    Expr rows = product(filter.getShape().drop_front());
    ArrayRef<Expr> pixels = x.getShape().drop_front(2);
    Exprs columns{shape[0], rows * groups, product(pixels)};
    TENCAST_CHECK(checkShape(columns));
    Tensor taps =
        emitter.transpose(emitter.reshape(filter, {groups, groupInputs, rows}), {0, 2, 1});
    TENCAST_TRY(Tensor y, emitter.matmul(taps, emitter.reshape(x, {shape[0], groups, groupInputs,
                                                                   columns[2]})));
    return addWindows(emitter, emitter.reshape(y, columns), axes, pixels, shape);
  }

  const Exprs &getShape() const { return shape; }

private:
  /// As profiles count them: along an axis with a stride, its span filled up to whole strides.
  int64_t countLayerWeights() const {
    Expr count = filter.getExtent(0) * groupOutputs;
    for (const WindowAxis &axis : llvm::map_range(axes, std::mem_fn(&PhasedAxis::axis)))
      count *= axis.stride == 1 ? axis.size : ceilDiv(axis.getSpan(), axis.stride) * axis.stride;
    return count.asConstant().value_or(INT64_MAX);
  }

  Expected<Tensor> convolvePhases(const PhaseBox &box, int64_t layerWeights) {
    graph::ConvWindow conv{.groups = groups};
    Exprs taps;
    Exprs steps;
    for (auto [phased, run] : llvm::zip_equal(axes, box)) {
      taps.push_back(run.taps);
      steps.push_back(phased.steps);
      conv.strides.push_back(1);
      conv.dilations.push_back(phased.dilation);
      conv.padding.push_back((run.taps - 1) * phased.dilation - phased.firstStep);
    }
    Exprs channels = getPhasedChannels(box, groups, groupOutputs);
    Tensor split = emitter.map(join({taps, {groupInputs, product(channels)}}), [&](Point &point) {
      Exprs channel = delinearize(point.getPosition().back(), channels);
      Exprs at = {channel.front() * groupInputs + point.getPosition()[box.size()], channel.back()};
      for (auto [i, run] : llvm::enumerate(box))
        at.push_back(run.first + channel[i + 1] +
                     (run.taps - 1 - point.getPosition()[i]) * axes[i].period);
      return point.read(filter, at);
    });
    TENCAST_TRY(Tensor y, emitConv(emitter, emitter.transpose(x, getChannelsLast(x.getRank())),
                                   split, conv, steps));
    markLayer(split, layerWeights);
    return emitter.reshape(y, join({shape[0], channels, steps}));
  }

  /// For the convolution that has this filter.
  void markLayer(const Tensor &weights, int64_t layerWeights) {
    for (Operation *user : weights.value.getUsers())
      user->setAttr(graph::layerWeightsAttribute,
                    emitter.getBuilder().getI64IntegerAttr(layerWeights));
  }

  TensorBuilder &emitter;
  Tensor x;
  Tensor filter;
  SmallVector<PhasedAxis> axes;
  int64_t groups;
  Expr groupInputs;
  Expr groupOutputs;
  Exprs shape;
};

} // namespace

Expected<Tensor> convolveTransposed(TensorBuilder &emitter, const Tensor &x, const Tensor &filter,
                                    const SlidingWindow &window, int64_t groups) {
  TransposedConv conv(emitter, x, filter, window, groups);
  TENCAST_CHECK(checkShape(conv.getShape()));
  if (filter.getElementCount() == 0)
    return emitter.fill(conv.getShape(), x.type, 0);
  // Only finite weights may be multiplied by the plain convolutions' padding.
  if (isFloat(filter.type) && !std::isfinite(interpreter::findLargestMagnitude(filter.value)))
    return conv.emitByProduct();
  return conv.hasFewOutputs() ? conv.emitByPointwiseConv() : conv.emitByPhases();
}

Expected<Tensor> addColumns(TensorBuilder &emitter, const Tensor &columns,
                            const SlidingWindow &window, ArrayRef<Expr> blocks,
                            const Expr &channels) {
  SmallVector<PhasedAxis> axes(window.axes.begin(), window.axes.end());
  return addWindows(emitter, columns, axes, blocks,
                    join({{columns.getExtent(0), channels}, window.getOutputs()}));
}

} // namespace tencast::importer
