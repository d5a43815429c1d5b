// Matrix products and convolutions, which sum in at least 32 bits.
#include "import/stablehlo/Window.h"
#include "interpreter/ConstantFloats.h"

#include "llvm/ADT/StringExtras.h"

#include <cmath>

namespace tencast::stablehlo {
namespace {

/// A product of no more multiplications than this is cheaper as part of its neighbours' loops.
constexpr int64_t maxUntiledProduct = 256;
/// With fewer columns than this, most lanes of a tile would be idle.
constexpr int64_t minTiledColumns = 4;

/// Casts the operands to the type that the sums need.
void widenOperands(Node &node) {
  ElementType type = getAccumulatorType(node.getResultType());
  size_t count = flatten(ArrayRef(node.getComplexInputs()).take_front(2)).size();
  for (const Tensor &input : ArrayRef(node.inputs).take_front(count))
    if (isFloat(input.type) && (!isFloat(type) || getInfo(input.type).bytes > getInfo(type).bytes))
      type = getComputeType(input.type);
  for (Tensor &input : llvm::MutableArrayRef(node.inputs).take_front(count))
    input = node.cast(input, type);
}

/// No product is spent on the zeros of a real operand that was converted.
ComplexTensor getFactor(Node &node, size_t index) {
  return dropZeroImag(node.getComplexInput(index));
}

struct Factor {
  ComplexTensor tensor;
  Ints batch;
  Ints summed;

  Ints getFree() const { return getOtherAxes({batch, summed}, tensor.getRank()); }
  Exprs getExtents(ArrayRef<int64_t> axes) const { return graph::permute(tensor.getShape(), axes); }
  Expr getCount() const { return product(getExtents(getFree())); }
  /// Whether the sum runs along its memory.
  bool isSummedLast() const { return llvm::is_contained(summed, tensor.getRank() - 1); }

  /// As `[batch..., count, depth]`.
  Expected<ComplexTensor> arrange(Node &node, ArrayRef<Expr> batchShape,
                                  ArrayRef<Expr> summedShape) const {
    Ints free = getFree();
    return tensor.mapParts([&](const Tensor &part) -> Expected<Tensor> {
      Tensor x =
          node.transpose(part, llvm::to_vector(llvm::concat<const int64_t>(batch, free, summed)));
      TENCAST_TRY(x,
                  node.conform(x, join({batchShape, getExtents(free), summedShape}), "an operand"));
      return node.reshape(x, join({batchShape, getCount(), product(summedShape)}));
    });
  }
};

Tensor swapLastAxes(Node &node, const Tensor &x) {
  Ints order = getAxisRange(0, x.getRank());
  std::swap(order.end()[-2], order.back());
  return node.transpose(x, order);
}

/// Whether the result is at once transposed so, as after many einsums and the gradient of a weight.
bool wantsRowsLast(Operation *product, const Factor &lhs) {
  Operation *user = product->hasOneUse() ? *product->user_begin() : nullptr;
  Ints order = is(user, "transpose") ? readInts(user, "permutation") : Ints();
  return !order.empty() && !lhs.getFree().empty() &&
         order.back() == std::ssize(lhs.batch) + std::ssize(lhs.getFree()) - 1;
}

Expected<ComplexTensor> multiply(Node &node, const Factor &lhs, const Factor &rhs) {
  for (const Factor &factor : {lhs, rhs})
    TENCAST_CHECK(expectAxes({factor.batch, factor.summed}, factor.tensor.getRank()));
  TENCAST_CHECK(
      expect(lhs.batch.size() == rhs.batch.size() && lhs.summed.size() == rhs.summed.size(),
             "the axes come in pairs"));
  Exprs batch = lhs.getExtents(lhs.batch);
  Exprs summed = lhs.getExtents(lhs.summed);
  Exprs shape = join({batch, lhs.getExtents(lhs.getFree()), rhs.getExtents(rhs.getFree())});
  TENCAST_CHECK(checkShape(shape));
  TENCAST_TRY(ComplexTensor a, lhs.arrange(node, batch, summed));
  TENCAST_TRY(ComplexTensor b, rhs.arrange(node, batch, summed));
  Expr rows = lhs.getCount();
  Expr columns = rhs.getCount();
  Expr depth = product(summed);

  // Only the right operand of a dot is packed, which for a constant costs nothing.
  auto isConstant = [&](const Factor &x) {
    return llvm::all_of(x.tensor.getParts(), [&](const Tensor &part) {
      return node.getKnownValues().getDependence(part.value) <= Dependence::Weights;
    });
  };
  auto isStreamed = [&](const Factor &matrix, const Expr &others) {
    // As dots, a complex product would read the matrix twice.
    bool isDouble = lhs.tensor.isComplex() && rhs.tensor.isComplex() && others == 1;
    return provablyLess(others, minTiledColumns) && (matrix.isSummedLast() || isDouble) &&
           !isConstant(matrix);
  };
  ComplexTensor y;
  if (depth == 1 || provablyLess(rows * columns * depth, maxUntiledProduct + 1) ||
      (isStreamed(lhs, columns) && !(isConstant(rhs) && columns != 1)) || isStreamed(rhs, rows)) {
    ComplexTensor terms = mapComplex(node, join({batch, rows, columns, depth}), [&](Point &at) {
      ArrayRef<Expr> position = at.getPosition();
      Complex first = read(at, a, join({position.drop_back(2), position.back()}));
      return first * read(at, b, join({position.drop_back(3), position.take_back(2)}));
    });
    y = depth == 1 ? terms : sum(node, terms, terms.getRank() - 1);
  } else {
    bool isTransposed = isConstant(lhs) != isConstant(rhs)
                            ? isConstant(lhs)
                            : provablyLess(columns, minTiledColumns) || wantsRowsLast(node.op, lhs);
    auto swapAxes = [&](const Tensor &x) { return swapLastAxes(node, x); };
    // Rows that keep their own axes can be read in place from any layout.
    if (isTransposed)
      std::swap(a, b);
    else if (!lhs.getFree().empty())
      a = a.mapParts([&](const Tensor &x) {
        return node.reshape(x, join({batch, lhs.getExtents(lhs.getFree()), depth}));
      });
    auto dot = [&](const Tensor &left, const Tensor &right) -> Expected<Tensor> {
      return Tensor{node.getBuilder().dot(left.value, right.value), left.type};
    };
    TENCAST_TRY(y, multiplyByParts(node, a, b.mapParts(swapAxes), dot));
    if (isTransposed)
      y = y.mapParts(swapAxes);
  }
  return y.mapParts([&](const Tensor &part) {
    return node.cast(node.reshape(part, shape), node.getResultType());
  });
}

Expected<ComplexTensor> lowerDotGeneral(Node &node) {
  widenOperands(node);
  auto get = [&](StringRef field) { return readField(node.op, "dot_dimension_numbers", field); };
  return multiply(
      node, {getFactor(node, 0), get("lhs_batching_dimensions"), get("lhs_contracting_dimensions")},
      {getFactor(node, 1), get("rhs_batching_dimensions"), get("rhs_contracting_dimensions")});
}

Expected<ComplexTensor> lowerDot(Node &node) {
  widenOperands(node);
  return multiply(node, {getFactor(node, 0), {}, {node.inputs[0].getRank() - 1}},
                  {getFactor(node, 1), {}, {0}});
}

/// From one of the three lists in `[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]`: the axis of each
/// character of `order`, in which `*` stands for the spatial axes.
Expected<Ints> readLayout(StringRef &text, StringRef order, int64_t rank) {
  auto [list, rest] = text.split('[').second.split(']');
  text = rest;
  auto labels =
      llvm::map_to_vector(llvm::split(list, ','), [](StringRef label) { return label.trim(); });
  Ints axes;
  for (char letter : order)
    for (int64_t spatial = 0; spatial < (letter == '*' ? rank - 2 : 1); ++spatial)
      axes.push_back(
          llvm::find(labels, letter == '*' ? std::to_string(spatial) : std::string(1, letter)) -
          labels.begin());
  TENCAST_CHECK(expect(std::ssize(labels) == rank, "a label for each axis"));
  TENCAST_CHECK(expectAxes({axes}, rank));
  return axes;
}

/// Gives the groups of the batch to the channels, so that they are groups of features.
Expected<Tensor> moveGroupsToChannels(Node &node, const Tensor &x, int64_t groups) {
  TENCAST_TRY(Expr items,
              node.divide(x.getExtent(0), groups, "the batch does not fill whole groups"));
  int64_t last = x.getRank() - 1;
  Expr channels = x.getExtent(last);
  return node.map(
      replace(replace(x.getShape(), 0, items), last, channels * groups), [&](Point &at) {
        Exprs source = replace(at.getPosition(), last, mod(at[last], maximum(channels, 1)));
        source[0] += floorDiv(at[last], maximum(channels, 1)) * items;
        return at.read(x, source);
      });
}

/// The graph's convolution needs a static filter and a spatial axis. This is a product of all
/// windows, for any other: the gradient of a filter has the batch as its depth.
Tensor multiplyWindows(Node &node, const Tensor &x, const Tensor &filter, const Window &window,
                       int64_t groups, ArrayRef<Expr> shape) {
  Exprs summed(filter.getShape().drop_back());
  Exprs rows(shape.drop_back());
  Expr columns = floorDiv(shape.back(), groups);
  SmallVector<PaddedAxis> axes{{x.getExtent(0)}};
  llvm::append_range(axes, llvm::map_range(window, std::mem_fn(&WindowAxis::input)));
  axes.push_back({x.getShape().back()});
  Tensor windows = node.map(join({Expr(groups), rows, summed}), [&](Point &at) {
    Exprs position{at[1]};
    for (auto [index, axis] : llvm::enumerate(window))
      position.push_back(
          axis.locate(at[2 + int64_t(index)], at[1 + std::ssize(rows) + int64_t(index)]));
    position.push_back(at[0] * summed.back() + at.getPosition().back());
    return readPadded(at, x, axes, position, 0);
  });
  Tensor weights =
      node.transpose(node.reshape(filter, {product(summed), groups, columns}), {1, 0, 2});
  Value y = node.getBuilder().dot(
      node.reshape(windows, {groups, product(rows), product(summed)}).value, weights.value);
  return node.reshape(node.transpose({y, x.type}, {1, 0, 2}), shape);
}

/// A slow convolution, in which the gaps and the padding of the input meet no weight.
Tensor addOwnProducts(Node &node, const Tensor &x, const Tensor &filter, const Window &window,
                      int64_t groups, ArrayRef<Expr> shape) {
  ArrayRef<Expr> summed = filter.getShape().drop_back();
  Tensor terms = node.map(join({shape, summed}), [&](Point &at) {
    ArrayRef<Expr> tap = ArrayRef(at.getPosition()).take_back(summed.size());
    Expr feature = at[std::ssize(shape) - 1];
    Exprs source{at[0]};
    Exprs guards;
    for (auto [index, axis] : llvm::enumerate(window)) {
      Expr place = axis.locate(at[1 + int64_t(index)], tap[index]) - axis.input.low;
      source.push_back(floorDiv(place, axis.input.dilation));
      guards.push_back(-mod(place, axis.input.dilation));
    }
    Expr group = groups == 1 ? 0 : floorDiv(feature, maximum(floorDiv(shape.back(), groups), 1));
    source.push_back(group * summed.back() + tap.back());
    llvm::append_range(guards, graph::getBoundsGuards(source, x.getShape()));
    Scalar element = at.read(x, source, guards);
    return element * at.read(filter, join({tap, feature}), guards);
  });
  Ints axes = getAxisRange(std::ssize(shape), terms.getRank());
  return node.reshape(node.reduce(terms, axes, Reduction::Sum), shape);
}

/// `y` has multiplied the gaps of a transposed convolution by weights. If one of those turns out
/// not to be finite, a loop of one turn replaces it.
Expected<Tensor> redoWithoutGaps(Node &node, const Tensor &y, const Tensor &x, const Tensor &filter,
                                 const Window &window, int64_t groups) {
  if (!isFloat(x.type) ||
      llvm::all_of(window, [](const WindowAxis &axis) { return axis.input.dilation == 1; }) ||
      std::isfinite(interpreter::findLargestMagnitude(filter.value)))
    return y;
  TENCAST_CHECK(checkShape(join({y.getShape(), filter.getShape().drop_back()})));
  Tensor probe = node.reduce(node.unary(filter, [](const Scalar &weight) { return weight * 0; }),
                             getAxisRange(0, filter.getRank()), Reduction::Sum);
  Tensor isSpoilt = node.map(probe.getShape(), [&](Point &at) { return isNaN(at.read(probe)); });
  auto redo = [&](const Expr &, ArrayRef<Tensor>) -> Expected<Iteration> {
    return Iteration{{addOwnProducts(node, x, filter, window, groups, y.getShape())}, {}, isSpoilt};
  };
  TENCAST_TRY(Tensors results, node.loop(1, isSpoilt, y, redo));
  return results.front();
}

bool wantsHighestPrecision(Operation *op) {
  auto each = dyn_cast_or_null<mlir::ArrayAttr>(findAttribute(op, "precision_config"));
  return each && llvm::any_of(each, [](mlir::Attribute precision) {
           auto opaque = dyn_cast<mlir::OpaqueAttr>(precision);
           return opaque && opaque.getAttrData().contains("HIGHEST");
         });
}

Expected<Tensor> convolveReals(Node &node, const Tensor &lhs, const Tensor &rhs) {
  int64_t rank = lhs.getRank();
  TENCAST_CHECK(expect(rank >= 2 && rhs.getRank() == rank, "the operands' ranks"));
  StringRef layouts = readText(node.op, "dimension_numbers");
  TENCAST_TRY(Ints inputOrder, readLayout(layouts, "b*f", rank));
  TENCAST_TRY(Ints filterOrder, readLayout(layouts, "*io", rank));
  TENCAST_TRY(Ints resultOrder, readLayout(layouts, "b*f", rank));
  Tensor x = node.transpose(lhs, inputOrder);
  Tensor filter = node.transpose(rhs, filterOrder);
  TENCAST_TRY(Ints reversed, node.getList("window_reversal", rank - 2, 0));
  for (auto [axis, isReversed] : llvm::enumerate(reversed))
    filter = isReversed ? node.reverse(filter, int64_t(axis)) : filter;

  int64_t batchGroups = readInt(node.op, "batch_group_count", 1);
  int64_t featureGroups = readInt(node.op, "feature_group_count", 1);
  TENCAST_CHECK(expect(std::min(batchGroups, featureGroups) == 1, "there is one kind of groups"));
  graph::ConvWindow conv{.groups = batchGroups * featureGroups,
                         .isDirect = wantsHighestPrecision(node.op)};
  if (batchGroups > 1) {
    TENCAST_TRY(x, moveGroupsToChannels(node, x, batchGroups));
  }
  TENCAST_TRY(
      x, node.conform(x, replace(x.getShape(), rank - 1, filter.getExtent(rank - 2) * conv.groups),
                      "the input"));
  TENCAST_CHECK(
      node.divide(filter.getExtent(rank - 1), conv.groups, "the features do not fill whole groups")
          .takeError());
  TENCAST_TRY(Window window,
              readWindow(node, x.getShape().slice(1, rank - 2), filter.getShape().drop_back(2),
                         "lhs_dilation", "rhs_dilation",
                         is(node.op, "dynamic_conv") ? node.inputs.back() : Tensor()));

  Exprs outputs = llvm::map_to_vector<4>(window, std::mem_fn(&WindowAxis::getOutputs));
  Exprs shape = join({x.getExtent(0), outputs, filter.getExtent(rank - 1)});
  TENCAST_CHECK(checkShape(shape));
  auto finish = [&](const Tensor &y) {
    return node.cast(node.transpose(y, graph::invertPermutation(resultOrder)),
                     node.getResultType());
  };
  if (product(shape) == 0 || x.getElementCount() == 0 || filter.getElementCount() == 0)
    return finish(node.fill(shape, x.type, 0));
  Tensor y;
  if (window.empty() || !graph::getTensorType(filter.value).getStaticShape()) {
    y = multiplyWindows(node, x, filter, window, conv.groups, shape);
  } else {
    SmallVector<PaddedAxis> dilated{{x.getExtent(0)}};
    for (const WindowAxis &axis : window) {
      dilated.push_back({.extent = axis.input.extent, .dilation = axis.input.dilation});
      conv.strides.push_back(axis.stride);
      conv.dilations.push_back(axis.dilation);
      conv.padding.push_back(axis.input.low);
    }
    dilated.push_back({x.getShape().back()});
    Exprs spread = llvm::map_to_vector<4>(dilated, std::mem_fn(&PaddedAxis::getLength));
    TENCAST_CHECK(checkShape(spread));
    Tensor input = node.map(
        spread, [&](Point &at) { return readPadded(at, x, dilated, at.getPosition(), 0); });
    y = {node.getBuilder().conv(input.value, filter.value, conv, outputs), x.type};
  }
  TENCAST_TRY(y, redoWithoutGaps(node, y, x, filter, window, conv.groups));
  return finish(y);
}

Expected<ComplexTensor> lowerConvolution(Node &node) {
  widenOperands(node);
  // A padding that only a run can tell gives each product's extents other names.
  Tensor first;
  auto convolve = [&](const Tensor &lhs, const Tensor &rhs) -> Expected<Tensor> {
    TENCAST_TRY(Tensor y, convolveReals(node, lhs, rhs));
    first = first ? first : y;
    return node.conform(y, first.getShape(), "a product");
  };
  return multiplyByParts(node, getFactor(node, 0), getFactor(node, 1), convolve);
}

} // namespace

Operators getProductOperators() {
  return withComplex({
      {"convolution", 2, single(lowerConvolution)},
      {"dot", 2, single(lowerDot)},
      {"dot_general", 2, single(lowerDotGeneral)},
      {"dynamic_conv", 3, single(lowerConvolution)},
  });
}

} // namespace tencast::stablehlo
