// Constants, and the operations that only move elements to places that shapes decide.
#include "graph/Barriers.h"
#include "graph/Maps.h"
#include "graph/Updates.h"
#include "import/Bits.h"
#include "import/stablehlo/Scalars.h"
#include "import/stablehlo/Window.h"

#include "mlir/IR/DialectResourceBlobManager.h"

namespace tencast::stablehlo {
namespace {

Exprs toExprs(ArrayRef<int64_t> numbers) { return {numbers.begin(), numbers.end()}; }

/// The declared shape, or for a dynamic operation the one that the last operand lists.
Expected<Exprs> getWantedShape(Node &node) {
  Exprs shape = node.getResultShape();
  if (getKind(node.op).starts_with("dynamic_")) {
    TENCAST_TRY(shape, node.getSizes(node.inputs.back(), std::ssize(shape)));
  }
  TENCAST_CHECK(node.require(shape, "an extent is negative, or is not known"));
  TENCAST_CHECK(checkShape(shape));
  return shape;
}

graph::Blob copyBytes(ArrayRef<char> bytes) {
  auto copy = std::make_shared<std::string>(bytes.data(), bytes.size());
  return {{copy, copy->data()}, std::ssize(bytes)};
}

Expected<graph::Blob> getBytes(Node &node, mlir::ElementsAttr value, int64_t count) {
  if (auto resource = dyn_cast<mlir::DenseResourceElementsAttr>(value)) {
    if (const mlir::AsmResourceBlob *blob = resource.getRawHandle().getBlob())
      return copyBytes(blob->getData());
    return makeError("its data was left out when the program was printed");
  }
  auto dense = dyn_cast<mlir::DenseElementsAttr>(value);
  TENCAST_CHECK(expect(bool(dense), "a constant is dense"));
  if (node.getResultType() != ElementType::Bool)
    return copyBytes(dense.getRawData());
  return copyBytes(SmallVector<char>(dense.value_begin<bool>(), dense.value_begin<bool>() + count));
}

Expected<ComplexTensor> lowerConstant(Node &node) {
  auto value = dyn_cast_or_null<mlir::ElementsAttr>(findAttribute(node.op, "value"));
  TENCAST_CHECK(
      expect(value && value.getType() == node.op->getResult(0).getType(), "the value's type"));
  TENCAST_TRY(Exprs shape, getWantedShape(node));
  ElementType type = node.getResultType();
  if (value.empty())
    return node.fill(shape, type, 0);
  auto split = [&](const Tensor &stored) {
    return node.hasComplexResult() ? deinterleave(node, stored) : stored;
  };
  bool isSplat = isa<mlir::SplatElementsAttr>(value);
  Exprs storedShape = isSplat ? Exprs() : shape;
  if (node.hasComplexResult())
    storedShape.push_back(2);
  if (auto resource = dyn_cast<mlir::DenseResourceElementsAttr>(value))
    if (Tensor given = node.scope.function.inputs.lookup(resource.getRawHandle().getKey());
        given && !resource.getRawHandle().getBlob()) {
      TENCAST_TRY(given, node.conform(given, storedShape, "the constant's value"));
      return split(given);
    }
  auto stored = graph::TensorType::get(storedShape,
                                       graph::getScalarType(node.getBuilder().getContext(), type));
  TENCAST_TRY(graph::Blob bytes, getBytes(node, value, isSplat ? 1 : value.size()));
  TENCAST_CHECK(expect(stored.getByteSize() == bytes.size, "the size of the data"));
  return split({node.getBuilder().constant(stored, bytes, node.getName()), type})
      .mapParts([&](const Tensor &part) { return node.broadcast(part, shape); });
}

Expected<ComplexTensor> lowerIota(Node &node) {
  TENCAST_TRY(Exprs shape, getWantedShape(node));
  TENCAST_TRY(int64_t axis, node.getAxis("iota_dimension", std::ssize(shape)));
  return node.map(shape, [&](Point &at) { return at.index(at[axis], node.getResultType()); });
}

Expected<Tensor> lowerBroadcastInDim(Node &node) {
  Tensor x = node.inputs[0];
  Exprs shape = node.getResultShape();
  TENCAST_TRY(Ints axes, node.getList("broadcast_dimensions", x.getRank()));
  TENCAST_CHECK(expectAxes({axes}, std::ssize(shape)));
  if (node.inputs.size() > 1) {
    TENCAST_TRY(shape, getWantedShape(node));
  }
  for (auto [axis, extent] : llvm::zip_equal(axes, x.getShape())) {
    if (shape[axis] == -1)
      shape[axis] = extent;
    if (extent != 1)
      TENCAST_CHECK(node.requireEqual(extent, shape[axis], "the operand does not fit the shape"));
  }
  TENCAST_CHECK(checkShape(shape));
  return node.map(shape, [&](Point &at) {
    Exprs source;
    for (auto [axis, extent] : llvm::zip_equal(axes, x.getShape()))
      source.push_back(extent == 1 ? 0 : at[axis]);
    return at.read(x, source);
  });
}

Expected<Tensor> lowerBroadcast(Node &node) {
  Exprs shape = join({toExprs(readInts(node.op, "broadcast_sizes")), node.inputs[0].getShape()});
  TENCAST_CHECK(checkShape(shape));
  return node.broadcast(node.inputs[0], shape);
}

Expected<Tensor> lowerReshape(Node &node) {
  TENCAST_TRY(Exprs shape, getWantedShape(node));
  TENCAST_CHECK(node.requireEqual(product(shape), node.inputs[0].getElementCount(),
                                  "the number of elements changes"));
  return node.reshape(node.inputs[0], shape);
}

Expected<Tensor> lowerTranspose(Node &node) {
  TENCAST_TRY(Ints order, node.getList("permutation", node.inputs[0].getRank()));
  TENCAST_CHECK(expectAxes({order}, std::ssize(order)));
  return node.transpose(node.inputs[0], order);
}

Expected<Tensor> lowerReverse(Node &node) {
  Tensor x = node.inputs[0];
  Ints axes = readInts(node.op, "dimensions");
  TENCAST_CHECK(expectAxes({axes}, x.getRank()));
  for (int64_t axis : axes)
    x = node.reverse(x, axis);
  return x;
}

/// A longer roll is faster as two copies.
constexpr int64_t maxStencilReach = 4;

/// `jnp.roll` joins the end of a tensor and its start. As one view, that is never stored, so a
/// stencil on a periodic grid takes one pass. Null for any other parts.
Tensor findRoll(Node &node, int64_t axis) {
  if (node.inputs.size() != 2)
    return {};
  auto [end, start] = std::tie(node.inputs[0], node.inputs[1]);
  graph::ReadOp endRead = graph::getViewRead(end.value.getDefiningOp());
  graph::ReadOp startRead = graph::getViewRead(start.value.getDefiningOp());
  if (!endRead || !startRead || endRead.getTensor() != startRead.getTensor())
    return {};
  Tensor whole{endRead.getTensor(), end.type};
  if (whole.getRank() != end.getRank() || whole.getRank() != start.getRank())
    return {};
  auto isSlice = [&](const Tensor &part, graph::ReadOp read, const Expr &from, const Expr &to) {
    Exprs at = getIndices(part.getShape());
    at[axis] += from;
    return part.getShape() == ArrayRef<Expr>(replace(whole.getShape(), axis, to - from)) &&
           read.getPosition() == ArrayRef<Expr>(at);
  };
  Expr shift = start.getExtent(axis);
  Expr extent = whole.getExtent(axis);
  if (!provablyLess(minimum(shift, end.getExtent(axis)), maxStencilReach + 1) ||
      !provablyLess(0, extent) || !isSlice(start, startRead, 0, shift) ||
      !isSlice(end, endRead, shift, extent))
    return {};
  return node.map(whole.getShape(), [&](Point &at) {
    return at.read(whole, replace(at.getPosition(), axis, mod(at[axis] + shift, extent)));
  });
}

Expected<Tensor> lowerConcatenate(Node &node) {
  TENCAST_TRY(int64_t axis, node.getAxis("dimension", node.inputs[0].getRank()));
  TENCAST_CHECK(expect(llvm::all_equal(getTypes(node.inputs)), "the operands' types"));
  if (Tensor rolled = findRoll(node, axis))
    return rolled;
  return node.concat(node.inputs, axis);
}

/// Three lists with a number for each axis: attributes, or the last three operands.
Expected<std::array<Exprs, 3>> getLists(Node &node, const std::array<StringRef, 3> &names) {
  std::array<Exprs, 3> lists;
  int64_t rank = node.inputs[0].getRank();
  for (auto [index, list] : llvm::enumerate(lists)) {
    if (node.inputs.size() > 3) {
      TENCAST_TRY(list, node.getSizes(ArrayRef(node.inputs).take_back(3)[index], rank));
    } else {
      TENCAST_TRY(Ints numbers, node.getList(names[index], rank));
      list = toExprs(numbers);
    }
  }
  return lists;
}

Expected<Tensor> lowerSlice(Node &node) {
  TENCAST_TRY(auto lists, getLists(node, {"start_indices", "limit_indices", "strides"}));
  auto &[starts, limits, strides] = lists;
  Exprs shape;
  for (auto [start, limit, stride, extent] :
       llvm::zip_equal(starts, limits, strides, node.inputs[0].getShape())) {
    TENCAST_CHECK(node.require({start, limit - start, extent - limit, stride - 1},
                               "the slice is not inside the operand"));
    stride = shortenStride(stride, extent);
    shape.push_back(ceilDiv(limit - start, maximum(stride, 1)));
  }
  return node.slice(node.inputs[0], starts, shape, strides);
}

Expected<Tensor> lowerPad(Node &node) {
  Tensor x = node.inputs[0];
  Tensor fill = node.inputs[1];
  TENCAST_CHECK(expect(fill.getRank() == 0 && fill.type == x.type, "the padding is one element"));
  TENCAST_TRY(auto lists,
              getLists(node, {"edge_padding_low", "edge_padding_high", "interior_padding"}));
  TENCAST_CHECK(node.require(lists[2], "the interior padding is negative"));
  SmallVector<PaddedAxis> axes;
  Exprs shape;
  for (auto [extent, low, high, interior] :
       llvm::zip_equal(x.getShape(), lists[0], lists[1], lists[2])) {
    TENCAST_CHECK(
        checkPadded(node, axes.emplace_back(extent, low, high, maximum(interior, 0) + 1)));
    shape.push_back(axes.back().getLength());
  }
  TENCAST_CHECK(node.require(shape, "the padding removes more than there is"));
  TENCAST_CHECK(checkShape(shape));
  return node.map(
      shape, [&](Point &at) { return readPadded(at, x, axes, at.getPosition(), at.read(fill)); });
}

/// A narrower type gains a last axis, with the low bits first.
Expected<Tensor> lowerBitcast(Node &node) {
  Tensor x = node.inputs[0];
  ElementType type = node.getResultType();
  int64_t from = getInfo(x.type).bits;
  int64_t to = getInfo(type).bits;
  TENCAST_CHECK(expect(std::max(from, to) % std::min(from, to) == 0 && (from == 1) == (to == 1),
                       "the types' widths"));
  Exprs shape(x.getShape());
  if (from > to)
    shape.push_back(from / to);
  else if (from < to)
    TENCAST_CHECK(expect(!shape.empty() && shape.pop_back_val() == to / from,
                         "the last axis holds one element"));
  ElementType word = getUnsignedType(std::max(from, to));
  return node.map(shape, [&](Point &at) {
    if (from == to)
      return at.read(x).bitcast(type);
    if (from > to) {
      Scalar bits = at.read(x, ArrayRef(at.getPosition()).drop_back()).bitcast(word);
      bits = bits >> at.index(at.getPosition().back() * to, word);
      return keepBits(bits, to).to(getUnsignedType(to)).bitcast(type);
    }
    Scalar bits = at.constant(word, 0);
    for (int64_t part = 0; part < to / from; ++part) {
      Scalar piece =
          at.read(x, join({at.getPosition(), Expr(part)})).bitcast(getUnsignedType(from));
      bits = bits | (keepBits(piece.to(word), from) << double(part * from));
    }
    return bits.bitcast(type);
  });
}

Expected<Tensor> lowerGetDimensionSize(Node &node) {
  TENCAST_TRY(int64_t axis, node.getAxis("dimension", node.inputs[0].getRank()));
  Expr extent = node.inputs[0].getExtent(axis);
  TENCAST_CHECK(node.require(INT32_MAX - extent, "the extent does not fit in 32 bits"));
  return node.map({}, [&](Point &at) { return at.index(extent, node.getResultType()); });
}

Expected<Tensor> lowerSetDimensionSize(Node &node) {
  Tensor x = node.inputs[0];
  TENCAST_TRY(int64_t axis, node.getAxis("dimension", x.getRank()));
  TENCAST_CHECK(expect(node.inputs[1].getRank() == 0 && !isFloat(node.inputs[1].type),
                       "a size is one integer"));
  Expr size = node.defineSize(node.inputs[1], "size", x.getExtent(axis));
  TENCAST_CHECK(node.require({size, x.getExtent(axis) - size}, "the size is past the extent"));
  return node.sliceAxis(x, axis, 0, size);
}

Expected<Tensors> lowerGetTupleElement(Node &node) {
  auto tuple = node.op->getNumOperands() == 1
                   ? dyn_cast<mlir::TupleType>(node.op->getOperand(0).getType())
                   : nullptr;
  TENCAST_TRY(int64_t index, node.getAxis("index", tuple ? int64_t(tuple.size()) : 0));
  size_t first = getParts(tuple.getTypes().take_front(index)).size();
  return Tensors(ArrayRef(node.inputs).slice(first, getParts(tuple.getType(index)).size()));
}

Expected<Tensors> passOn(Node &node) { return node.inputs; }

/// `jax.checkpoint` computes a tensor again from what passes here. Weights and a few numbers need
/// no barrier, and later operations may need to know them.
Expected<Tensors> lowerBarrier(Node &node) {
  Tensors results = node.inputs;
  for (Tensor &tensor : results) {
    if (graph::fitsInRegisters(graph::getTensorType(tensor.value)) ||
        node.getKnownValues().getDependence(tensor.value) != Dependence::Inputs)
      continue;
    tensor.value =
        node.getBuilder().view(tensor.value, tensor.getShape(), [](const Exprs &at) { return at; });
    auto copy = tensor.value.getDefiningOp<graph::MapOp>();
    copy.setPinned(true);
    copy->setAttr(graph::barrierAttribute, node.getBuilder().getUnitAttr());
  }
  return results;
}

/// On one device.
Expected<Tensor> getFirstId(Node &node) { return node.fill({}, node.getResultType(), 0); }

} // namespace

Operators getShapeOperators() {
  using enum ComplexUse;
  return {
      {"bitcast_convert", 1, single(lowerBitcast)},
      {"broadcast", 1, single(lowerBroadcast), 0, EachPart},
      {"broadcast_in_dim", 1, single(lowerBroadcastInDim), 0, EachPart},
      {"concatenate", atLeast(1), single(lowerConcatenate), 0, EachPart},
      {"constant", 0, single(lowerConstant), 0, Whole},
      {"dynamic_broadcast_in_dim", 2, single(lowerBroadcastInDim), 0, EachPart},
      {"dynamic_iota", 1, single(lowerIota), 0, Whole},
      {"dynamic_pad", 5, single(lowerPad), 0, EachPart},
      {"dynamic_reshape", 2, single(lowerReshape), 0, EachPart},
      {"get_dimension_size", 1, single(lowerGetDimensionSize), 0, EachPart},
      {"get_tuple_element", atLeast(0), lowerGetTupleElement, 0, Whole},
      {"iota", 0, single(lowerIota), 0, Whole},
      {"optimization_barrier", atLeast(0), lowerBarrier, 0, Whole},
      {"pad", 2, single(lowerPad), 0, EachPart},
      {"partition_id", 0, single(getFirstId)},
      {"real_dynamic_slice", 4, single(lowerSlice), 0, EachPart},
      {"replica_id", 0, single(getFirstId)},
      {"reshape", 1, single(lowerReshape), 0, EachPart},
      {"reverse", 1, single(lowerReverse), 0, EachPart},
      {"set_dimension_size", 2, single(lowerSetDimensionSize), 0, EachPart},
      {"slice", 1, single(lowerSlice), 0, EachPart},
      {"transpose", 1, single(lowerTranspose), 0, EachPart},
      {"tuple", atLeast(0), passOn, 0, Whole},
      {"sdy.sharding_constraint", 1, passOn, 0, Whole},
      {"@Sharding", 1, passOn, 0, Whole},
  };
}

} // namespace tencast::stablehlo
