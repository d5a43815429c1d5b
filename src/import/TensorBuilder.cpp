// Emits graph ops for typed tensors.
#include "import/TensorBuilder.h"

#include "graph/Updates.h"
#include "import/Bits.h"
#include "import/NarrowTypes.h"
#include "import/Unrounded.h"

#include "tencast.h"

namespace tencast::importer {

Error needsFixedDims(const llvm::Twine &what, std::set<std::string> dims) {
  std::string advice = dims.empty() ? "; fix the free dimensions with --dim or --shape" : "; pass";
  for (const std::string &dim : dims)
    advice += " --dim " + dim + "=N";
  return llvm::make_error<NeedsFixedDims>(what + advice, std::move(dims));
}

Exprs join(std::initializer_list<ArrayRef<Expr>> lists) {
  Exprs result;
  for (ArrayRef<Expr> list : lists)
    llvm::append_range(result, list);
  return result;
}

Error TensorBuilder::require(ArrayRef<Expr> conditions, const llvm::Twine &problem) {
  for (const Expr &condition : conditions)
    if (provablyLess(condition, 0))
      return condition.isConstant() ? llvm::make_error<ShapeMismatch>(problem)
                                    : needsFixedDims(problem);
  builder.require(conditions, subject + ": " + problem);
  return Error::success();
}

void TensorBuilder::assertEach(const Tensor &tensor,
                               llvm::function_ref<Scalar(Point &, Scalar)> holds, int32_t status,
                               const llvm::Twine &problem) {
  Tensor conditions =
      map(tensor.getShape(), [&](Point &point) { return holds(point, point.read(tensor)); });
  std::optional<Exprs> decided = known.find(conditions);
  if (!decided && known.getDependence(conditions.value) == Dependence::SmallConstants)
    if (std::optional<Ints> numbers = expectedToOptional(evaluateNumbers<int64_t>(conditions)))
      decided.emplace(numbers->begin(), numbers->end());
  if (!decided || !llvm::all_of(*decided, [](const Expr &holds) { return holds == 1; }))
    builder.assertAll(conditions.value, status, subject + ": " + problem);
}

void TensorBuilder::assertIndices(const Tensor &indices, const Expr &extent) {
  auto isInRange = [&](Point &point, Scalar index) {
    return isValidIndex(index, point.index(extent));
  };
  assertEach(indices, isInRange, TENCAST_BAD_INDEX,
             "an index is out of range for the extent " + extent.str());
}

Expected<Tensor> TensorBuilder::conform(const Tensor &tensor, ArrayRef<Expr> shape,
                                        const llvm::Twine &what) {
  if (tensor.getShape() == shape)
    return tensor;
  std::string problem = llvm::formatv("{0} has the shape {1}, but needs {2}", what.str(),
                                      describe(tensor.getShape()), describe(shape));
  if (tensor.getShape().size() != shape.size())
    return llvm::make_error<ShapeMismatch>(problem);
  for (auto [actual, wanted] : llvm::zip_equal(tensor.getShape(), shape))
    TENCAST_CHECK(requireEqual(actual, wanted, problem));
  return map(shape, [&](Point &point) { return point.read(tensor); });
}

Expected<Tensor> TensorBuilder::conformLengths(const Tensor &lengths, const Expr &batch,
                                               const Expr &longest) {
  TENCAST_TRY(Tensor wide, conform(cast(lengths, ElementType::Int64), batch, "'sequence_lens'"));
  auto isValid = [&](Point &point, Scalar length) {
    return (length >= 0) & (length <= point.index(longest));
  };
  assertEach(wide, isValid, TENCAST_BAD_INDEX, "a sequence's length is out of range");
  return wide;
}

Expected<Exprs> TensorBuilder::broadcastShapes(ArrayRef<Expr> lhs, ArrayRef<Expr> rhs) {
  Exprs result(lhs.size() >= rhs.size() ? lhs : rhs);
  for (auto [extent, left, right] :
       llvm::zip(llvm::reverse(result), llvm::reverse(lhs), llvm::reverse(rhs))) {
    extent = left == 1 || (right != 1 && right.isConstant()) ? right : left;
    // A free extent might be 1 and repeat. That is rare, and needs a compilation of its own.
    if (left != 1 && right != 1 && left != right)
      TENCAST_CHECK(requireEqual(
          left, right, "the shapes " + describe(lhs) + " and " + describe(rhs) + " do not match"));
  }
  return result;
}

Expected<Exprs> TensorBuilder::broadcastSizes(ArrayRef<Expr> lhs, ArrayRef<Expr> rhs) {
  Exprs lefts(lhs);
  Exprs rights(rhs);
  for (auto [left, right] : llvm::zip(llvm::reverse(lefts), llvm::reverse(rights))) {
    if (left == 1 || right == 1 || left == right || !context.computed.areUsedBy({left, right}))
      continue;
    TENCAST_CHECK(
        require(-minimum(maximum(left - right, right - left),
                         minimum(maximum(left - 1, 1 - left), maximum(right - 1, 1 - right))),
                "the shapes " + describe(lhs) + " and " + describe(rhs) + " do not match"));
    if (right.isConstant())
      left = right;
    if (!left.isConstant()) {
      // A dimension of its own keeps a chain of these from growing.
      Tensor extent = map({}, [&](Point &at) {
        return select(at.index(left) == 1, at.index(right), at.index(left));
      });
      left = defineSize(extent, "extent", maximum(left, right));
    }
    right = left;
  }
  return broadcastShapes(lefts, rights);
}

Tensor TensorBuilder::stretch(const Tensor &tensor, ArrayRef<Expr> shape) {
  Exprs stretched(tensor.getShape());
  for (auto [extent, wanted] : llvm::zip(stretched, shape.take_back(tensor.getRank())))
    if (extent != 1 && context.computed.areUsedBy({extent, wanted}))
      extent = wanted;
  if (tensor.getShape() == ArrayRef<Expr>(stretched))
    return tensor;
  return map(stretched, [&](Point &point) {
    Exprs at = point.getPosition();
    for (auto [index, extent] : llvm::zip_equal(at, tensor.getShape()))
      index = minimum(index, extent - 1);
    return point.read(tensor, at);
  });
}

Error TensorBuilder::requireBroadcastable(const Tensor &tensor, ArrayRef<Expr> shape,
                                          const llvm::Twine &what) {
  std::string problem = llvm::formatv("{0} has the shape {1}, which does not broadcast to {2}",
                                      what.str(), describe(tensor.getShape()), describe(shape));
  if (tensor.getShape().size() > shape.size())
    return makeError("{0}", problem);
  for (auto [actual, wanted] : llvm::zip(tensor.getShape(), shape.take_back(tensor.getRank())))
    if (actual != 1)
      TENCAST_CHECK(requireEqual(actual, wanted, problem));
  return Error::success();
}

Expected<Expr> TensorBuilder::divide(const Expr &dividend, const Expr &divisor,
                                     const llvm::Twine &problem) {
  TENCAST_CHECK(require(divisor - 1, problem));
  if (std::optional<Expr> quotient = divideExactly(dividend, divisor))
    return *quotient;
  TENCAST_CHECK(require(-mod(dividend, divisor), problem));
  return floorDiv(dividend, divisor);
}

Tensor TensorBuilder::map(ArrayRef<Expr> shape, llvm::function_ref<Scalar(Point &)> compute) {
  Tensor result;
  result.value = builder.map(shape, [&](graph::Body &body) {
    Point point(body);
    Scalar element = compute(point);
    result.type = element.getType();
    auto rounding = element.getValue().getDefiningOp<arith::TruncFOp>();
    if (!rounding || !isHalf(result.type) || !context.defersRounding)
      return element.getValue();
    Value wide = rounding.getIn();
    if (rounding->use_empty())
      rounding.erase();
    return wide.getType().isF32() ? wide : body.op<arith::TruncFOp>(body.getF32Type(), wide);
  });
  return result;
}

Expected<Tensor> TensorBuilder::elementwise(ArrayRef<Tensor> operands, ElementType result,
                                            llvm::function_ref<Scalar(ArrayRef<Scalar>)> compute) {
  Exprs shape;
  for (const Tensor &operand : operands) {
    TENCAST_TRY(shape, broadcastSizes(shape, operand.getShape()));
  }
  return map(shape, [&](Point &point) {
    SmallVector<Scalar> elements;
    for (const Tensor &operand : operands)
      elements.push_back(point.read(stretch(operand, shape)).to(getComputeType(operand.type)));
    return compute(elements).to(result);
  });
}

Tensor TensorBuilder::unary(const Tensor &x, llvm::function_ref<Scalar(Scalar)> compute) {
  return map(x.getShape(), [&](Point &point) {
    return compute(point.read(x).to(getComputeType(x.type))).to(x.type);
  });
}

Tensor TensorBuilder::binary(const Tensor &lhs, const Tensor &rhs,
                             llvm::function_ref<Scalar(Scalar, Scalar)> compute) {
  return map(lhs.getShape(), [&](Point &point) {
    Scalar left = point.read(lhs).to(getComputeType(lhs.type));
    return compute(left, point.read(rhs).to(left.getType())).to(lhs.type);
  });
}

Tensor TensorBuilder::fill(ArrayRef<Expr> shape, ElementType type, double value) {
  return map(shape, [&](Point &point) { return point.constant(type, value); });
}

Tensor TensorBuilder::cast(const Tensor &tensor, ElementType type) {
  bool recodes = isNarrow(type) || isNarrow(tensor.type);
  Type held = graph::getScalarType(
      builder.getContext(), context.defersRounding && isHalf(type) ? ElementType::Float32 : type);
  if (type == tensor.type || (!recodes && held == graph::getElementType(tensor.value)))
    return {tensor.value, type};
  return map(tensor.getShape(), [&](Point &point) { return point.read(tensor).to(type); });
}

Tensor TensorBuilder::castAndRound(const Tensor &tensor, ElementType type) {
  if (type == tensor.type)
    return roundToType(builder, tensor);
  llvm::SaveAndRestore roundsNow(context.defersRounding, false);
  return cast(tensor, type);
}

Tensor TensorBuilder::reshape(const Tensor &tensor, ArrayRef<Expr> shape) {
  if (tensor.getShape() == shape)
    return tensor;
  if (tensor.getElementCount() == 0 || product(shape) == 0)
    return fill(shape, tensor.type, 0);
  return {builder.reshape(tensor.value, shape), tensor.type};
}

Tensor TensorBuilder::squeeze(const Tensor &tensor, ArrayRef<int64_t> axes) {
  Exprs shape;
  for (auto [axis, extent] : llvm::enumerate(tensor.getShape()))
    if (!llvm::is_contained(axes, static_cast<int64_t>(axis)))
      shape.push_back(extent);
  return reshape(tensor, shape);
}

Tensor TensorBuilder::alignTo(const Tensor &tensor, int64_t axis, int64_t rank) {
  Exprs shape(tensor.getShape());
  shape.resize(rank - axis, 1);
  return reshape(tensor, shape);
}

Tensor TensorBuilder::transpose(const Tensor &tensor, ArrayRef<int64_t> permutation) {
  if (llvm::is_sorted(permutation))
    return tensor;
  return {builder.transpose(tensor.value, permutation), tensor.type};
}

Tensor TensorBuilder::broadcast(const Tensor &tensor, ArrayRef<Expr> shape) {
  if (tensor.getShape() == shape)
    return tensor;
  return {builder.broadcast(tensor.value, shape), tensor.type};
}

Tensor TensorBuilder::slice(const Tensor &tensor, ArrayRef<Expr> origin, ArrayRef<Expr> shape,
                            ArrayRef<Expr> steps) {
  return map(shape, [&](Point &point) {
    Exprs at;
    for (auto [start, index, step] : llvm::zip_equal(origin, point.getPosition(), steps))
      at.push_back(start + index * step);
    return point.read(tensor, at);
  });
}

Tensor TensorBuilder::sliceAxis(const Tensor &tensor, int64_t axis, const Expr &start,
                                const Expr &length) {
  return slice(tensor, replace(Exprs(tensor.getRank(), 0), axis, start),
               replace(tensor.getShape(), axis, length), Exprs(tensor.getRank(), 1));
}

Tensor TensorBuilder::reverse(const Tensor &tensor, int64_t axis) {
  return slice(tensor, replace(Exprs(tensor.getRank(), 0), axis, tensor.getExtent(axis) - 1),
               tensor.getShape(), replace(Exprs(tensor.getRank(), 1), axis, -1));
}

Tensor TensorBuilder::update(const Tensor &base, const Tensor &patch, ArrayRef<Expr> origin,
                             ArrayRef<Tensor> dynamic) {
  Tensors both{base, patch};
  holdAlike(builder, both);
  return {graph::update(builder, both[0].value, both[1].value, origin,
                        llvm::map_to_vector(dynamic, std::mem_fn(&Tensor::value))),
          base.type};
}

Expected<Tensor> TensorBuilder::concat(ArrayRef<Tensor> tensors, int64_t axis) {
  // Exporters concatenate empty tensors whose other extents, and even ranks, do not match.
  Tensors parts;
  llvm::copy_if(tensors, std::back_inserter(parts), [&](const Tensor &tensor) {
    return tensor.getRank() > axis ? tensor.getExtent(axis) != 0 : tensor.getElementCount() != 0;
  });
  if (parts.size() <= 1 && (parts.empty() || parts.front().getRank() > axis))
    return parts.empty() ? tensors.front() : parts.front();

  holdAlike(builder, parts);
  Values values;
  for (const Tensor &part : parts) {
    if (part.getRank() <= axis)
      return makeError("an input of shape {0} has no axis {1}", describe(part.getShape()), axis);
    Exprs shape = replace(parts.front().getShape(), axis, part.getExtent(axis));
    TENCAST_TRY(Tensor conformed, conform(part, shape, "an input"));
    values.push_back(conformed.value);
  }
  return Tensor{builder.concat(values, axis), parts.front().type};
}

mlir::TypedAttr TensorBuilder::getIdentity(Reduction reduction, ElementType type,
                                           ElementType holder) {
  Type scalar = graph::getScalarType(builder.getContext(), holder);
  bool isMax = reduction == Reduction::Max;
  if (reduction == Reduction::Sum)
    return builder.getZeroAttr(scalar);
  if (reduction == Reduction::Product)
    return builder.getOneAttr(scalar);
  if (isFloat(type))
    return builder.getFloatAttr(scalar, isMax ? -infinity : infinity);
  int64_t highest = type == ElementType::UInt64 ? -1 : getLimits(type).max;
  llvm::APInt bits(64, isMax ? getLimits(type).min : highest);
  return builder.getIntegerAttr(scalar, bits.trunc(scalar.getIntOrFloatBitWidth()));
}

Tensor TensorBuilder::reduce(const Tensor &tensor, ArrayRef<int64_t> axes, Reduction reduction) {
  Tensor wide = widen(tensor);
  if (axes.empty())
    return wide;
  auto combine = [&](graph::Body &body, ValueRange lhs, ValueRange rhs) {
    Scalar a(body, lhs[0], wide.type);
    Scalar b(body, rhs[0], wide.type);
    if (reduction == Reduction::Sum || reduction == Reduction::Product)
      return Values{(reduction == Reduction::Sum ? a + b : a * b).getValue()};
    return Values{(reduction == Reduction::Max ? max(a, b) : min(a, b)).getValue()};
  };
  mlir::Attribute identity = getIdentity(reduction, tensor.type, wide.type);
  return {builder.reduce(wide.value, axes, identity, combine)[0], wide.type};
}

/// The mean of 64-bit integers, from separate sums of their upper and their lower halves.
static Tensor averageByHalves(TensorBuilder &e, const Tensor &tensor, ArrayRef<int64_t> axes,
                              const Expr &count) {
  Tensor high = e.reduce(e.unary(tensor, [](Scalar x) { return x >> 32; }), axes, Reduction::Sum);
  Tensor low =
      e.reduce(e.unary(tensor, [](Scalar x) { return keepBits(x, 32); }), axes, Reduction::Sum);
  return e.map(high.getShape(), [&](Point &point) {
    // A long division with two digits, which rounds down.
    Scalar divisor = point.index(count, tensor.type);
    Scalar upper = point.read(high);
    Scalar first = upper / divisor;
    first = select(upper % divisor < 0, first - 1, first);
    Scalar rest = (upper - first * divisor) << 32;
    rest = (rest + point.read(low)).to(ElementType::UInt64);
    Scalar second = rest / divisor.to(rest.getType());
    Scalar mean = first << 32;
    mean = mean + second.to(tensor.type);
    Scalar isInexact = rest % divisor.to(rest.getType()) != 0;
    return select(isInexact & (mean < 0), mean + 1, mean);
  });
}

Tensor TensorBuilder::mean(const Tensor &tensor, ArrayRef<int64_t> axes) {
  Expr count = product(graph::permute(tensor.getShape(), axes));
  Tensor terms = tensor;
  if (!isFloat(tensor.type)) {
    int64_t bits = getInfo(tensor.type).bits;
    int64_t spareBits = 63 - std::min<int64_t>(bits, 32);
    builder.require((int64_t(1) << spareBits) - count,
                    subject + ": a mean of these integers is limited to 2^" +
                        llvm::Twine(spareBits) + " terms");
    if (bits == 64)
      return averageByHalves(*this, tensor, axes, count);
    terms = cast(tensor, ElementType::Int64);
  }
  Tensor sum = reduce(terms, axes, Reduction::Sum);
  return map(sum.getShape(),
             [&](Point &point) { return point.read(sum) / point.index(count, sum.type); });
}

std::pair<Tensor, Tensor> TensorBuilder::reduceWithIndex(const Tensor &values,
                                                         const Tensor &indices,
                                                         ArrayRef<int64_t> axes,
                                                         Reduction reduction, bool preferLast) {
  Tensor wide = widen(values);
  auto combine = [&](graph::Body &body, ValueRange lhs, ValueRange rhs) {
    Scalar a(body, lhs[0], wide.type);
    Scalar b(body, rhs[0], wide.type);
    Scalar indexOfA(body, lhs[1], indices.type);
    Scalar indexOfB(body, rhs[1], indices.type);
    Scalar beats = reduction == Reduction::Max ? a > b : a < b;
    Scalar ties = a == b;
    if (isFloat(wide.type)) {
      beats = beats | (isNaN(a) & ~isNaN(b));
      ties = ties | (isNaN(a) & isNaN(b));
    }
    Scalar wins = beats | (ties & (preferLast ? indexOfA > indexOfB : indexOfA < indexOfB));
    return Values{select(wins, a, b).getValue(), select(wins, indexOfA, indexOfB).getValue()};
  };
  mlir::Attribute noIndex =
      getIdentity(preferLast ? Reduction::Max : Reduction::Min, indices.type, indices.type);
  Values results =
      builder.reduce({wide.value, indices.value}, axes,
                     {getIdentity(reduction, values.type, wide.type), noIndex}, combine);
  return {{results[0], wide.type}, {results[1], indices.type}};
}

/// Lets the op that gives `x` take a shortcut, which docs/numerics.md describes.
static Scalar allow(const Scalar &x, arith::FastMathFlags shortcut) {
  auto op = x.getValue().getDefiningOp<arith::ArithFastMathInterface>();
  op->setAttr(op.getFastMathAttrName(), arith::FastMathFlagsAttr::get(op.getContext(), shortcut));
  return x;
}

Tensor TensorBuilder::softmax(const Tensor &tensor, ArrayRef<int64_t> axes) {
  Tensor x = widen(tensor);
  // No power is above 1 and no sum below, so neither shortcut can overflow.
  Tensor powers = binary(x, reduce(x, axes, Reduction::Max), [](Scalar x, Scalar largest) {
    return allow(exp(x - largest), arith::FastMathFlags::afn);
  });
  return binary(powers, reduce(powers, axes, Reduction::Sum), [](Scalar power, Scalar sum) {
    return allow(power / sum, arith::FastMathFlags::arcp);
  });
}

Tensor TensorBuilder::logSoftmax(const Tensor &tensor, ArrayRef<int64_t> axes) {
  Tensor x = widen(tensor);
  Tensor shifted = binary(x, reduce(x, axes, Reduction::Max), std::minus());
  // A maximum adds exactly 1 to the sum. Keeping that 1 apart keeps a log near 0 accurate.
  Tensor ones = unary(shifted, [](Scalar x) { return x == 0; });
  Tensor others = unary(shifted, [](Scalar x) {
    return select(x == 0, 0, allow(exp(x), arith::FastMathFlags::afn));
  });
  Tensor maxima = reduce(ones, axes, Reduction::Sum);
  Tensor logSum =
      binary(maxima, reduce(others, axes, Reduction::Sum),
             [](Scalar count, Scalar rest) { return (count - 1 + rest).apply<math::Log1pOp>(); });
  return binary(shifted, logSum, std::minus());
}

Expected<Tensor> TensorBuilder::matmul(Tensor lhs, Tensor rhs) {
  std::string problem = llvm::formatv("the shapes {0} and {1} cannot be multiplied",
                                      describe(lhs.getShape()), describe(rhs.getShape()));
  if (lhs.getRank() == 0 || rhs.getRank() == 0)
    return makeError("{0}", problem);
  bool hasRows = lhs.getRank() > 1;
  bool hasColumns = rhs.getRank() > 1;
  lhs = widen(hasRows ? lhs : reshape(lhs, {1, lhs.getExtent(0)}));
  rhs = widen(hasColumns ? rhs : reshape(rhs, {rhs.getExtent(0), 1}));

  Expr lhsDepth = lhs.getShape().back();
  Expr rhsDepth = rhs.getExtent(rhs.getRank() - 2);
  TENCAST_CHECK(requireEqual(lhsDepth, rhsDepth, problem));
  Expr depth = lhsDepth.isConstant() ? lhsDepth : rhsDepth;
  Exprs batch;
  Exprs rows(lhs.getShape().drop_back());
  if (rhs.getRank() > 2) {
    TENCAST_TRY(batch, broadcastSizes(lhs.getShape().drop_back(2), rhs.getShape().drop_back(2)));
    for (Tensor *operand : {&lhs, &rhs})
      *operand = stretch(*operand, join({batch, operand->getShape().take_back(2)}));
    rows = Exprs{rows.back()};
  }
  lhs = broadcast(lhs, join({batch, rows, depth}));
  rhs = broadcast(rhs, join({batch, depth, rhs.getShape().back()}));

  Tensor result{builder.dot(lhs.value, rhs.value), lhs.type};
  Ints added;
  if (!hasRows)
    added.push_back(result.getRank() - 2);
  if (!hasColumns)
    added.push_back(result.getRank() - 1);
  return squeeze(result, added);
}

} // namespace tencast::importer
