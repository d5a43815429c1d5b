// Lists and reduces the windows of a pool.
#include "import/Pool.h"

namespace tencast::importer {
namespace {

/// Storing an element between two passes, and loading it again, costs about as much as this many
/// taps.
constexpr double tapsPerPass = 4;

/// Leaves an axis of this extent as it is.
WindowAxis getStill(const Expr &extent) { return {1, 1, 1, 0, 0, extent}; }

} // namespace

Pool::Pool(TensorBuilder &emitter, const SlidingWindow &window, ArrayRef<Expr> inputShape,
           int64_t firstAxis)
    : emitter(&emitter), window(window), firstAxis(firstAxis),
      extents(inputShape.slice(firstAxis, window.axes.size())), shape(inputShape) {
  llvm::copy(window.getOutputs(), shape.begin() + firstAxis);
}

Expected<Pool> Pool::create(TensorBuilder &emitter, const SlidingWindow &window,
                            ArrayRef<Expr> inputShape, int64_t firstAxis) {
  Pool pool(emitter, window, inputShape, firstAxis);
  TENCAST_CHECK(checkShape(join({pool.shape, product(window.getSizes())})));
  return pool;
}

Tensor Pool::mapTaps(llvm::function_ref<Scalar(Point &, ArrayRef<Expr>)> compute) const {
  return emitter->map(join({shape, window.getSizes()}), [&](Point &point) {
    Exprs at(ArrayRef(point.getPosition()).take_front(shape.size()));
    for (auto [i, axis] : llvm::enumerate(window.axes))
      at[firstAxis + i] = axis.getSource(at[firstAxis + i], point[int64_t(shape.size() + i)]);
    return compute(point, at);
  });
}

Tensor Pool::listElements(const Tensor &x, Reduction reduction) const {
  return mapTaps([&](Point &point, ArrayRef<Expr> at) {
    return point.readPadded(
        x, at, point.constant(x.type, emitter->getIdentity(reduction, x.type, x.type)));
  });
}

Tensor Pool::reduce(Tensor x, Reduction reduction) const {
  SlidingWindow rest = window;
  // Between the passes, an integer's padding would be that of a wider type.
  for (size_t axis = 0; isFloat(x.type) && isWorthSeparating(rest, axis); ++axis) {
    SlidingWindow line = rest;
    for (auto [other, own] : llvm::enumerate(line.axes))
      if (other != axis)
        own = getStill(x.getExtent(firstAxis + int64_t(other)));
    x = reduceAtOnce(line, x, reduction);
    rest.axes[axis] = getStill(rest.axes[axis].output);
  }
  return reduceAtOnce(rest, x, reduction);
}

bool Pool::isWorthSeparating(const SlidingWindow &rest, size_t axis) const {
  double innerTaps = 1;
  double growth = 1; ///< The first pass's results, for each one of the last.
  for (size_t inner = axis + 1; inner < rest.axes.size(); ++inner) {
    const WindowAxis &own = rest.axes[inner];
    std::optional<int64_t> input = extents[inner].asConstant();
    innerTaps *= double(own.size);
    growth *= input && own.output != 0 ? double(*input) / double(own.output.getConstantTerm())
                                       : double(own.stride);
  }
  auto taps = double(rest.axes[axis].size);
  return (taps + tapsPerPass) * growth + innerTaps < taps * innerTaps;
}

Tensor Pool::reduceAtOnce(const SlidingWindow &part, const Tensor &x, Reduction reduction) const {
  Pool pass(*emitter, part, x.getShape(), firstAxis);
  return pass.dropTapAxes(
      emitter->reduce(pass.listElements(x, reduction), getTapAxes(), reduction));
}

Tensor Pool::countTaps(ElementType type, bool countsPadding) const {
  Exprs outputs = window.getOutputs();
  Exprs counts;
  for (auto [axis, position, extent] : llvm::zip_equal(window.axes, getIndices(outputs), extents))
    counts.push_back(countsPadding ? axis.countTaps(position, -axis.before, extent + axis.after)
                                   : axis.countTaps(position, 0, extent));
  bool isUniform = llvm::all_of(counts, [](const Expr &count) { return count.isConstant(); });
  outputs.resize(shape.size() - firstAxis, 1);
  return emitter->map(isUniform ? Exprs() : outputs, [&](Point &point) {
    Scalar divisor = point.index(counts.front(), type);
    for (const Expr &count : llvm::drop_begin(counts))
      divisor = divisor * point.index(count, type);
    return max(divisor, 1);
  });
}

} // namespace tencast::importer
