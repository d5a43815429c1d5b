// RoiAlign and MaxRoiPool: reductions over a map of the shape [box, channel, bins..., samples...].
// Where the number of samples follows a box's size, a loop takes one box at a time, so that a large
// box adds nothing to the work of the others.
#include "import/onnx/RegionOps.h"

#include "import/Indexing.h"
#include "import/onnx/Window.h"

namespace tencast::onnx {
namespace {

using enum ElementType;

/// `boxes` as `[count, width]`, in the type in which coordinates are computed.
Expected<Tensor> readBoxes(Node &node, int64_t width) {
  TENCAST_CHECK(checkRank(node.getInput(0), 4, 4, "the input"));
  Tensor boxes = node.getInput(1);
  TENCAST_CHECK(checkRank(boxes, 2, 2, "'rois'"));
  return node.conform(node.widen(boxes), {boxes.getExtent(0), width}, "'rois'");
}

/// Neighbouring boxes, whose bins all get equally many samples.
struct BoxRange {
  Expr first;
  Expr count;
};

/// Stacks the results that `pool` gives for each box on its own.
Expected<Tensor> poolEachBox(Node &node, const Expr &count,
                             llvm::function_ref<Tensor(const BoxRange &)> pool) {
  auto body = [&](const Expr &box, ArrayRef<Tensor>) -> Expected<Iteration> {
    return Iteration{{}, {node.squeeze(pool({box, 1}), 0)}};
  };
  TENCAST_TRY(Tensors stacks, node.loop(count, {}, {}, body));
  return stacks[0];
}

/// An extent that is at least 1, and no less than any of a box's `counts`, which are `[box, bin]`.
Expr defineLargest(Node &node, const Tensor &counts, const Expr &box, StringRef what,
                   const Expr &most) {
  Tensor largest = node.reduce(node.sliceAxis(counts, 0, box, 1), 1, Reduction::Max);
  Tensor rest = node.unary(largest, [](Scalar count) { return max(count, 1) - 1; });
  return node.defineSize(rest, what, most) + 1;
}

/// Where RoiAlign's samples fall along one axis of the image. Both are `[box, sample, bin]`.
struct AlignedAxis {
  Tensor pixels;    ///< The pixel before the sample.
  Tensor fractions; ///< The weight of the pixel after it, or -1 if the sample counts as zero.
};

class RoiAlign {
public:
  explicit RoiAlign(Node &node) : node(node), x(node.getInput(0)) {}

  Expected<Tensor> lower() {
    TENCAST_TRY(boxes, readBoxes(node, 4));
    TENCAST_TRY(images, node.conform(node.cast(node.getInput(2), Int64), boxes.getExtent(0),
                                     "'batch_indices'"));
    assertPositions(node, images, x.getExtent(0));
    TENCAST_TRY(StringRef mode, node.getChoice("mode", {"avg", "max"}));
    TENCAST_TRY(StringRef transform,
                node.getChoice("coordinate_transformation_mode",
                               {node.getOpset() < 16 ? "output_half_pixel" : "half_pixel",
                                "half_pixel", "output_half_pixel"}));
    isMax = mode == "max";
    isCentered = transform == "half_pixel";
    scale = node.getFloat("spatial_scale", 1);
    TENCAST_TRY(ratio, node.getCount("sampling_ratio", 0, 0));
    TENCAST_TRY(bins[0], node.getCount("output_height", 1));
    TENCAST_TRY(bins[1], node.getCount("output_width", 1));
    const Expr &count = boxes.getExtent(0);
    TENCAST_CHECK(checkShape({count, x.getExtent(1), bins[0], bins[1], ratio, ratio}));
    if (ratio > 0)
      return node.cast(pool({0, count}, {ratio, ratio}), x.type);

    std::array counts{countSamples(0), countSamples(1)};
    TENCAST_TRY(Tensor y, poolEachBox(node, count, [&](const BoxRange &box) {
                  return pool(
                      box,
                      {defineLargest(node, counts[0], box.first, "rows", getMostSamples(0)),
                       defineLargest(node, counts[1], box.first, "columns", getMostSamples(1))});
                }));
    return node.cast(y, x.type);
  }

private:
  /// One bin along one axis of the image, which is 0 for the rows and 1 for the columns.
  struct Bin {
    Scalar start;
    Scalar size;
    Scalar grid;    ///< The number of its samples.
    Scalar skipped; ///< How many of those are not visited, since they lie before the image.
  };

  Bin getBin(Point &at, int64_t axis, const Expr &box, const Expr &bin) const {
    // A box is [x1, y1, x2, y2].
    auto getEdge = [&](int64_t corner) {
      return at.read(boxes, {box, 2 * corner + 1 - axis}) * scale - (isCentered ? 0.5 : 0);
    };
    Scalar edge = getEdge(0);
    Scalar whole = getEdge(1) - edge;
    Scalar size = (isCentered ? whole : max(whole, 1)) / static_cast<double>(bins[axis]);
    Scalar start = edge + at.index(bin, boxes.type) * size;
    if (ratio > 0)
      return {start, size, size.constant(static_cast<double>(ratio)), size.constant(0)};
    Scalar grid = max(ceil(size), 0);
    Scalar outside = floor((-1 - start) / size * grid) - 2;
    return {start, size, grid, select(outside > 0, min(outside, grid - 1), 0)};
  }

  /// The samples of an adaptive grid are at least half a pixel apart, and those outside the image
  /// are all zero. So only this many are visited, from just before it, however large a box is.
  Expr getMostSamples(int64_t axis) const { return 2 * x.getExtent(2 + axis) + 8; }

  /// `[box, bin]`: how many samples are visited.
  Tensor countSamples(int64_t axis) const {
    return node.map({boxes.getExtent(0), bins[axis]}, [&](Point &at) {
      Bin bin = getBin(at, axis, at[0], at[1]);
      Scalar used = (bin.grid - bin.skipped).to(Int64);
      return min(used, at.index(getMostSamples(axis)));
    });
  }

  /// Past a bin's own samples, a sum gets zeros, and a maximum gets the last sample again.
  AlignedAxis placeSamples(const BoxRange &range, int64_t axis, const Expr &samples) const {
    auto place = [&](Point &at) {
      Bin bin = getBin(at, axis, range.first + at[0], at[2]);
      Scalar index = at.index(at[1], boxes.type);
      Scalar last = bin.grid - bin.skipped - 1;
      Scalar steps = bin.skipped + 0.5 + min(index, last);
      Scalar position = bin.start + steps * bin.size / bin.grid;
      Scalar extent = at.index(x.getExtent(2 + axis), boxes.type);
      Scalar isPastStart = position >= -1;
      Scalar counts = isPastStart & (position <= extent);
      if (!isMax)
        counts = counts & (index <= last);
      Scalar clamped = clamp(position, 0, extent - 1);
      Scalar pixel = floor(clamped);
      return std::pair(pixel.to(Int32), select(counts, clamped - pixel, -1));
    };
    Exprs shape{range.count, samples, bins[axis]};
    return {node.map(shape, [&](Point &at) { return place(at).first; }),
            node.map(shape, [&](Point &at) { return place(at).second; })};
  }

  Tensor pool(const BoxRange &range, const Exprs &samples) const {
    std::array axes{placeSamples(range, 0, samples[0]), placeSamples(range, 1, samples[1])};
    Exprs shape = {range.count, x.getExtent(1), bins[0], bins[1]};
    Tensor values = node.map(join({shape, samples}), [&](Point &at) {
      return sample(at, at.read(images, range.first + at[0]), axes);
    });
    Tensor pooled = node.reduce(values, {4, 5}, isMax ? Reduction::Max : Reduction::Sum);
    Tensor totals = node.map(range.count, [&](Point &at) {
      Scalar down = getBin(at, 0, range.first + at[0], 0).grid;
      return down * getBin(at, 1, range.first + at[0], 0).grid;
    });
    return node.map(shape, [&](Point &at) {
      Scalar count = at.read(totals, at[0]);
      Scalar result = at.read(pooled, join({at.getPosition(), {0, 0}}));
      return select(count > 0, isMax ? result : result / count, 0);
    });
  }

  /// ONNX's maximum is over the four weighted pixels, and not over their sum.
  Scalar sample(Point &at, const Scalar &image, ArrayRef<AlignedAxis> axes) const {
    auto read = [&](const Tensor &table, int64_t axis) {
      return at.read(table, {at[0], at[axis + 4], at[axis + 2]});
    };
    std::array pixels{read(axes[0].pixels, 0), read(axes[1].pixels, 1)};
    std::array fractions{read(axes[0].fractions, 0), read(axes[1].fractions, 1)};
    auto getTerm = [&](int down, int right) {
      Scalar height = down != 0 ? fractions[0] : 1 - fractions[0];
      Scalar weight = height * (right != 0 ? fractions[1] : 1 - fractions[1]);
      Scalar pixel =
          at.gather(x, {0, at[1], 0, 0}, {0, 2, 3}, {image, pixels[0] + down, pixels[1] + right});
      return weight * pixel.to(boxes.type);
    };
    Scalar value = getTerm(0, 0);
    for (int corner = 1; corner < 4; ++corner) {
      Scalar term = getTerm(corner / 2, corner % 2);
      value = isMax ? max(value, term) : value + term;
    }
    Scalar isInRows = fractions[0] >= 0;
    return select(isInRows & (fractions[1] >= 0), value, 0);
  }

  Node &node;
  Tensor x;
  Tensor boxes;
  Tensor images;
  bool isMax = false;
  bool isCentered = false;
  double scale = 1;
  int64_t ratio = 0;
  std::array<int64_t, 2> bins{};
};

/// The pixels of MaxRoiPool's bins along one axis; both are `[box, bin]`.
struct Bins {
  Tensor starts;
  Tensor counts;
};

Bins placeBins(Node &node, const Tensor &boxes, int64_t axis, int64_t bins) {
  double scale = node.getFloat("spatial_scale", 1);
  // A box is [image, x1, y1, x2, y2], and includes its last pixel.
  auto getEdge = [&](Point &at, int64_t corner) {
    return (at.read(boxes, {at[0], 2 * corner + 4 - axis}) * scale).apply<math::RoundOp>();
  };
  auto getBound = [&](Point &at, bool isEnd) {
    Scalar start = getEdge(at, 0);
    Scalar size = max(getEdge(at, 1) - start + 1, 1) / static_cast<double>(bins);
    Scalar distance = at.index(isEnd ? at[1] + 1 : at[1], boxes.type) * size;
    Scalar bound = max((start + (isEnd ? ceil(distance) : floor(distance))).to(Int64), 0);
    return min(bound, at.index(node.getInput(0).getExtent(axis)));
  };
  Exprs shape = {boxes.getExtent(0), bins};
  Tensor starts = node.map(shape, [&](Point &at) { return getBound(at, false); });
  Tensor ends = node.map(shape, [&](Point &at) { return getBound(at, true); });
  return {starts, node.binary(ends, starts, std::minus())};
}

} // namespace

Expected<Tensor> lowerRoiAlign(Node &node) { return RoiAlign(node).lower(); }

Expected<Tensor> lowerMaxRoiPool(Node &node) {
  Tensor x = node.getInput(0);
  TENCAST_TRY(Tensor boxes, readBoxes(node, 5));
  if (!node.has("pooled_shape"))
    return makeError("the attribute 'pooled_shape' is missing");
  TENCAST_TRY(Ints sizes, getWindowInts(node, "pooled_shape", 2, 1));
  Exprs shape = {boxes.getExtent(0), x.getExtent(1), sizes[0], sizes[1]};
  TENCAST_CHECK(checkShape(shape));
  Tensor images =
      node.map(shape[0], [&](Point &at) { return at.read(boxes, {at[0], 0}).to(Int64); });
  assertPositions(node, images, x.getExtent(0));

  Bins rows = placeBins(node, boxes, 2, sizes[0]);
  Bins columns = placeBins(node, boxes, 3, sizes[1]);
  auto pool = [&](const BoxRange &range) {
    const Expr &box = range.first;
    Expr height = defineLargest(node, rows.counts, box, "rows", x.getExtent(2));
    Expr width = defineLargest(node, columns.counts, box, "columns", x.getExtent(3));
    auto getCount = [&](Point &at, const Bins &bins, int64_t axis) {
      return at.read(bins.counts, {box, at[axis]});
    };
    Exprs one = {1, shape[1], shape[2], shape[3]};
    // `[sample, bin]`. Repeating a bin's last pixel does not change its maximum.
    auto locate = [&](const Bins &bins, const Expr &samples) {
      return node.map({samples, bins.starts.getExtent(1)}, [&](Point &at) {
        Scalar last = at.read(bins.counts, {box, at[1]}) - 1;
        Scalar step = min(at.index(at[0]), last);
        return at.read(bins.starts, {box, at[1]}) + step;
      });
    };
    Tensor down = locate(rows, height);
    Tensor across = locate(columns, width);
    Tensor pixels = node.map(join({one, {height, width}}), [&](Point &at) {
      return at.gather(
          x, {0, at[1], 0, 0}, {0, 2, 3},
          {at.read(images, box), at.read(down, {at[4], at[2]}), at.read(across, {at[5], at[3]})});
    });
    Tensor largest = node.reduce(pixels, {4, 5}, Reduction::Max);
    return node.map(one, [&](Point &at) {
      Scalar hasRows = getCount(at, rows, 2) > 0;
      Scalar hasPixels = hasRows & (getCount(at, columns, 3) > 0);
      return select(hasPixels, at.read(largest, join({at.getPosition(), {0, 0}})), 0);
    });
  };
  TENCAST_TRY(Tensor y, poolEachBox(node, shape[0], pool));
  return node.cast(y, x.type);
}

} // namespace tencast::onnx
