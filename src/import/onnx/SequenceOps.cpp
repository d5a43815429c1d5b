// Operators on sequences and optionals.
#include "import/Ordering.h"
#include "import/onnx/FlowNode.h"
#include "tencast.h"

namespace tencast::onnx {
namespace {

constexpr auto int64 = ElementType::Int64;

/// A longer split is kept as one tensor, even if its length is known.
constexpr int64_t maxListLength = 256;

Items single(Sequence sequence) { return {Item{.sequence = std::move(sequence)}}; }
Items single(const Tensor &tensor) { return {Item{tensor}}; }

Expected<Tensor> getTensor(FlowNode &flow, size_t i) {
  if (!flow.node.getInput(i))
    return makeError("input {0} must be a tensor", i);
  return flow.node.getInput(i);
}

Error checkType(const Sequence &sequence, const Tensor &tensor) {
  if (tensor.type == sequence.type)
    return Error::success();
  return makeError("a sequence of {0} cannot hold {1}", getInfo(sequence.type).name,
                   getInfo(tensor.type).name);
}

/// A position in a sequence: one in `back`, if that is known, or else a checked scalar that counts
/// from the front.
struct Position {
  std::optional<int64_t> inBack;
  Tensor index;

  /// Input `i`, or else the last valid one. With `slack` 1, the end is valid too.
  static Expected<Position> read(Node &node, size_t i, const Sequence &sequence, int64_t slack) {
    Expr length = sequence.getLength();
    Tensor given = node.getInput(i);
    if (given && (isFloat(given.type) || given.getElementCount() != 1))
      return makeError("the position must be one integer");
    std::optional<Expr> known = given ? node.getKnownValues().find(given, 0) : length + slack - 1;
    if (known && llvm::isInt<32>(known->getConstantTerm())) {
      Expr fromEnd = given && provablyLess(*known, 0) ? *known : *known - length;
      std::optional<int64_t> at = (fromEnd + std::ssize(sequence.back)).asConstant();
      if (at >= 0 && at < std::ssize(sequence.back) + slack)
        return Position{at};
    }
    given = given ? node.cast(node.reshape(given, {}), int64) : node.fill({}, int64, -1);
    auto isValid = [&](Point &at, Scalar index) {
      return (index >= at.index(-length)) & (index < at.index(length + slack));
    };
    node.assertEach(given, isValid, TENCAST_BAD_INDEX, "the position is outside the sequence");
    return Position{{}, node.map({}, [&](Point &at) { return at.wrap(at.read(given), length); })};
  }
};

/// A sequence of `length` tensors, each the one of `source` that `locate` names.
Sequence rearrange(Node &node, Padded source, const Expr &length,
                   llvm::function_ref<Scalar(Point &, Scalar)> locate) {
  for (Tensor *part : {&source.boxes, &source.extents})
    if (*part)
      *part = node.map(replace(part->getShape(), 0, length), [&](Point &at) {
        return at.gather(*part, at.getPosition(), 0, locate(at, at.index(at[0])));
      });
  return {source.boxes.type, source};
}

Expected<Items> lowerSequenceEmpty(FlowNode &flow) {
  TENCAST_TRY(ElementType type, flow.node.getType("dtype", ElementType::Float32));
  return single(Sequence{type});
}

Expected<Items> lowerSequenceConstruct(FlowNode &flow) {
  TENCAST_TRY(Tensor first, getTensor(flow, 0));
  Sequence sequence{first.type};
  for (size_t i = 0; i < flow.inputs.size(); ++i) {
    TENCAST_TRY(sequence.back.emplace_back(), getTensor(flow, i));
    TENCAST_CHECK(checkType(sequence, sequence.back.back()));
  }
  return single(sequence);
}

Expected<Items> lowerSequenceLength(FlowNode &flow) {
  TENCAST_TRY(Sequence sequence, flow.getSequence(0));
  return single(flow.node.map({}, [&](Point &at) { return at.index(sequence.getLength()); }));
}

Expected<Items> lowerSequenceAt(FlowNode &flow) {
  TENCAST_TRY(Sequence sequence, flow.getSequence(0));
  TENCAST_CHECK(getTensor(flow, 1).takeError());
  TENCAST_TRY(Position position, Position::read(flow.node, 1, sequence, 0));
  if (position.inBack)
    return single(sequence.back[*position.inBack]);
  TENCAST_TRY(Padded padded, pad(flow.node, sequence));
  return single(getItem(flow.node, padded, position.index));
}

Expected<Items> lowerSequenceInsert(FlowNode &flow) {
  TENCAST_TRY(Sequence sequence, flow.getSequence(0));
  TENCAST_TRY(Tensor tensor, getTensor(flow, 1));
  TENCAST_CHECK(checkType(sequence, tensor));
  TENCAST_TRY(Position position, Position::read(flow.node, 2, sequence, 1));
  sequence.back.insert(sequence.back.begin() + position.inBack.value_or(sequence.back.size()),
                       tensor);
  if (position.inBack)
    return single(sequence);
  TENCAST_TRY(Padded appended, pad(flow.node, sequence));
  Expr length = sequence.getLength();
  return single(rearrange(flow.node, appended, length, [&](Point &at, Scalar index) {
    Scalar inserted = at.readOnly(position.index);
    return select(index == inserted, at.index(length - 1),
                  select(index < inserted, index, index - 1));
  }));
}

Expected<Items> lowerSequenceErase(FlowNode &flow) {
  TENCAST_TRY(Sequence sequence, flow.getSequence(0));
  TENCAST_TRY(Position position, Position::read(flow.node, 1, sequence, 0));
  if (position.inBack) {
    sequence.back.erase(sequence.back.begin() + *position.inBack);
    return single(sequence);
  }
  TENCAST_TRY(Padded padded, pad(flow.node, sequence));
  return single(rearrange(flow.node, padded, maximum(padded.getLength() - 1, 0),
                          [&](Point &at, Scalar index) {
                            return select(index < at.readOnly(position.index), index, index + 1);
                          }));
}

/// Cuts `x` into pieces of `size` along an axis; the last may be shorter.
Padded cutEvenly(Node &node, const Tensor &x, int64_t axis, const Expr &size) {
  const Expr &extent = x.getExtent(axis);
  std::optional<Expr> exact = divideExactly(extent, size);
  Expr length = exact.value_or(ceilDiv(extent, size));
  Padded pieces{.ragged = SmallVector<bool>(x.getRank(), false)};
  pieces.boxes = node.map(join({length, replace(x.getShape(), axis, size)}), [&](Point &at) {
    Expr source = at[0] * size + at[axis + 1];
    return at.read(x, replace(ArrayRef(at.getPosition()).drop_front(), axis, source),
                   exact ? 0 : extent - 1 - source);
  });
  if (exact)
    return pieces;
  pieces.ragged[axis] = true;
  Tensor box = node.getKnownValues().materialize(node.getBuilder(), int64, Expr(x.getRank()),
                                                 pieces.getBox());
  pieces.extents = node.map({length, x.getRank()}, [&](Point &at) {
    return select(at.within({at[1] - axis, axis - at[1]}),
                  at.index(minimum(size, extent - at[0] * size)), at.read(box));
  });
  return pieces;
}

Expected<Items> lowerSplitToSequence(FlowNode &flow) {
  Node &node = flow.node;
  TENCAST_TRY(Tensor x, getTensor(flow, 0));
  TENCAST_TRY(int64_t axis, node.getAxis(0, x.getRank()));
  const Expr &extent = x.getExtent(axis);
  Tensor split = node.getInput(1);
  bool dropsAxis = !node.getFlag("keepdims", true) && !split;
  TENCAST_TRY(Exprs sizes, split ? node.getSizes(split, "split",
                                                 split.getRank() == 0 ? Expr::unboundedDim : extent)
                                 : Exprs{1});
  if (split && split.getRank() == 0 && sizes[0].isConstant())
    sizes[0] = minimum(sizes[0], std::max<int64_t>(extent.getRange().max, 1));
  std::string problem = "the extent " + extent.str() + " cannot be split into " + describe(sizes);
  for (const Expr &size : sizes)
    if (!llvm::isInt<48>(size.getConstantTerm()))
      return makeError("{0}", problem);

  Sequence sequence{x.type};
  if (!split || split.getRank() == 0) {
    Expr size = sizes.pop_back_val();
    TENCAST_CHECK(node.require(size - 1, problem));
    if (!size.isConstant())
      size = minimum(size, maximum(extent, 1));
    std::optional<int64_t> length = ceilDiv(extent, size).asConstant();
    if (!length || *length > maxListLength) {
      sequence.front = cutEvenly(node, x, axis, size);
      if (dropsAxis) {
        sequence.front->boxes = node.squeeze(sequence.front->boxes, axis + 1);
        sequence.front->ragged.pop_back();
      }
      return single(sequence);
    }
    for (int64_t i = 0; i < *length; ++i)
      sizes.push_back(i + 1 < *length ? size : extent - size * i);
  }
  TENCAST_CHECK(node.require(sizes, problem));
  Expr start = 0;
  for (const Expr &size : sizes) {
    Tensor piece = node.sliceAxis(x, axis, std::exchange(start, start + size), size);
    sequence.back.push_back(dropsAxis ? node.squeeze(piece, axis) : piece);
  }
  TENCAST_CHECK(node.requireEqual(start, extent, problem));
  return single(sequence);
}

/// Crops the boxes along the ragged axes but `kept`, on which all tensors must agree.
Tensor cropBoxes(Node &node, const Padded &sequence, std::optional<int64_t> kept) {
  Exprs shape(sequence.boxes.getShape());
  for (int64_t axis : getAxisRange(0, std::ssize(sequence.ragged))) {
    if (!sequence.ragged[axis] || axis == kept)
      continue;
    Tensor extents = node.sliceAxis(sequence.extents, 1, axis, 1);
    Tensor first = node.map({}, [&](Point &at) { return at.readOnly(extents); });
    node.assertEach(
        extents, [&](Point &at, Scalar extent) { return extent == at.read(first); },
        TENCAST_BAD_DIMENSION, "the tensors differ along axis " + llvm::Twine(axis));
    shape[axis + 1] = node.defineSize(first, "extent", shape[axis + 1]);
  }
  return node.slice(sequence.boxes, Exprs(shape.size(), 0), shape, Exprs(shape.size(), 1));
}

Tensor concatRagged(Node &node, const Tensor &boxes, const Tensor &extents, int64_t axis) {
  const Expr &length = boxes.getExtent(0);
  Tensor sizes = node.reshape(node.sliceAxis(extents, 1, axis, 1), length);
  auto add = [](Scalar lhs, Scalar rhs) { return lhs + rhs; };
  Tensor ends = scan(node, sizes, 0, add);
  Expr total = node.defineSize(node.reduce(sizes, 0, Reduction::Sum), "extent",
                               length * boxes.getExtent(axis + 1));
  // A position's tensor comes after all those that end there or sooner.
  Tensor endings =
      scatter(node, node.fill(total, int64, 0), ends, node.fill(length, int64, 1), add);
  Tensor owners = scan(node, endings, 0, add);
  return node.map(replace(boxes.getShape().drop_front(), axis, total), [&](Point &at) {
    Scalar owner = at.read(owners, {at[axis]});
    Scalar start = at.gather(ends, Expr(0), 0, owner) - at.gather(sizes, Expr(0), 0, owner);
    return at.gather(boxes, join({Expr(0), at.getPosition()}), {0, axis + 1},
                     {owner, at.index(at[axis]) - start});
  });
}

Expected<Items> lowerConcatFromSequence(FlowNode &flow) {
  Node &node = flow.node;
  TENCAST_TRY(Sequence sequence, flow.getSequence(0));
  bool addsAxis = node.getFlag("new_axis");
  if (!node.has("axis"))
    return makeError("the attribute 'axis' is missing");
  TENCAST_CHECK(node.require(sequence.getLength() - 1, "the sequence is empty"));
  int64_t rank = sequence.front ? std::ssize(sequence.front->ragged) : sequence.back[0].getRank();
  TENCAST_TRY(int64_t axis, node.getAxis(0, rank + addsAxis));
  if (!sequence.front) {
    for (Tensor &tensor : sequence.back) {
      TENCAST_CHECK(checkRank(tensor, rank, rank, "a tensor of the sequence"));
      Exprs shape(tensor.getShape());
      shape.insert(shape.begin() + axis, addsAxis, 1);
      tensor = node.reshape(tensor, shape);
    }
    TENCAST_TRY(Tensor joined, node.concat(sequence.back, axis));
    return single(joined);
  }

  TENCAST_TRY(Padded padded, pad(node, sequence));
  Tensor boxes = cropBoxes(node, padded, addsAxis ? std::nullopt : std::optional(axis));
  if (!addsAxis && padded.ragged[axis])
    return single(concatRagged(node, boxes, padded.extents, axis));
  Ints order = getAxisRange(1, rank + 1);
  order.insert(order.begin() + axis, 0);
  Tensor stacked = node.transpose(boxes, order);
  if (addsAxis)
    return single(stacked);
  return single(node.reshape(stacked, replace(boxes.getShape().drop_front(), axis,
                                              padded.getLength() * boxes.getExtent(axis + 1))));
}

Expected<Items> lowerOptional(FlowNode &flow) {
  flow.node.ignore({"type"});
  return Items{flow.inputs.empty() ? Item() : flow.inputs[0]};
}

Expected<Items> lowerOptionalHasElement(FlowNode &flow) {
  return single(getPresence(flow.node, flow.inputs.empty() ? Item() : flow.inputs[0]));
}

Expected<Items> lowerOptionalGetElement(FlowNode &flow) {
  if (flow.inputs.empty() || !flow.inputs[0])
    return llvm::make_error<ShapeMismatch>("the optional has no element");
  Item element = flow.inputs[0];
  if (Tensor isPresent = std::exchange(element.isPresent, {}))
    flow.node.assertEach(
        isPresent, [](Point &, Scalar holds) { return holds; }, TENCAST_BAD_INDEX,
        "the optional has no element");
  return Items{element};
}

} // namespace

FlowOperators getSequenceOperators() {
  return {
      {"ConcatFromSequence", lowerConcatFromSequence},
      {"Optional", lowerOptional},
      {"OptionalGetElement", lowerOptionalGetElement},
      {"OptionalHasElement", lowerOptionalHasElement},
      {"SequenceAt", lowerSequenceAt},
      {"SequenceConstruct", lowerSequenceConstruct},
      {"SequenceEmpty", lowerSequenceEmpty},
      {"SequenceErase", lowerSequenceErase},
      {"SequenceInsert", lowerSequenceInsert},
      {"SequenceLength", lowerSequenceLength},
      {"SplitToSequence", lowerSplitToSequence},
  };
}

} // namespace tencast::onnx
