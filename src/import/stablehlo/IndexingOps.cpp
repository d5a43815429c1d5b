// The operations whose places come from the data: dynamic slices, gather and scatter.
#include "import/stablehlo/Scalars.h"
#include "import/stablehlo/ScatterRows.h"

namespace tencast::stablehlo {
namespace {

using enum ElementType;

Scalar toIndex(const Scalar &number) {
  return (number.getType() == UInt64 ? min(number, 0x1p62) : number).to(Int64);
}

/// The start of a slice: an expression if it is known, or else a scalar tensor.
struct Start {
  std::optional<Expr> known; ///< Clamped.
  Tensor value;
  Expr last; ///< The highest that keeps the slice inside.
};

Expected<SmallVector<Start>> getStarts(Node &node, ArrayRef<Tensor> indices, ArrayRef<Expr> sizes) {
  Tensor x = node.inputs[0];
  TENCAST_CHECK(expect(indices.size() == sizes.size() && std::ssize(sizes) == x.getRank(),
                       "a start for each axis"));
  SmallVector<Start> starts;
  for (auto [index, size, extent] : llvm::zip_equal(indices, sizes, x.getShape())) {
    TENCAST_CHECK(expect(index.getRank() == 0 && !isFloat(index.type), "a start is one integer"));
    TENCAST_CHECK(node.require({size, extent - size}, "the slice is larger than the operand"));
    std::optional<Expr> known = extent == size ? 0 : node.getKnownValues().find(index, 0);
    if (known)
      known = minimum(maximum(*known, 0), extent - size);
    starts.push_back({known, index, extent - size});
  }
  return starts;
}

/// The starts, as `TensorBuilder::update` takes them.
struct Box {
  Box(Node &node, ArrayRef<Start> starts) {
    for (const Start &start : starts) {
      origin.push_back(start.known.value_or(Expr::operand(std::ssize(dynamic), start.last + 1)));
      if (!start.known)
        dynamic.push_back(node.map({}, [&](Point &at) { return toIndex(at.read(start.value)); }));
    }
  }

  /// The element of `x` that lies at the point's position in the box.
  Scalar read(Point &at, const Tensor &x) const {
    Exprs source = at.getPosition();
    for (auto [index, start] : llvm::zip_equal(source, origin))
      index += start;
    auto readStart = [&](const Tensor &start) { return at.read(start); };
    return at.readAt(x, source, llvm::map_to_vector(dynamic, readStart));
  }

  Exprs origin;
  Tensors dynamic;
};

Expected<Tensor> lowerDynamicSlice(Node &node) {
  Ints given = readInts(node.op, "slice_sizes");
  Exprs sizes(given.begin(), given.end());
  TENCAST_TRY(auto starts, getStarts(node, ArrayRef(node.inputs).drop_front(), sizes));
  return node.map(sizes, [&](Point &at) {
    Exprs source = at.getPosition();
    Scalars dynamic;
    for (auto [index, start] : llvm::zip_equal(source, starts)) {
      index += start.known.value_or(Expr::operand(std::ssize(dynamic), start.last + 1));
      if (!start.known)
        dynamic.push_back(toIndex(at.read(start.value)));
    }
    return at.readAt(node.inputs[0], source, dynamic);
  });
}

Expected<Tensor> lowerDynamicUpdateSlice(Node &node) {
  Tensor x = node.inputs[0];
  Tensor update = node.inputs[1];
  TENCAST_CHECK(expect(x.type == update.type, "the operands' types"));
  TENCAST_TRY(auto starts, getStarts(node, ArrayRef(node.inputs).drop_front(2), update.getShape()));
  Box box(node, starts);
  return node.update(x, update, box.origin, box.dynamic);
}

/// What gather and scatter share. The result, or the updates, have a slice for each place of a
/// batch.
struct Indexing {
  static Expected<Indexing> read(Node &node, const Tensor &operand, Tensor indices,
                                 StringRef attribute, const std::array<StringRef, 5> &fields) {
    auto get = [&](size_t field) { return readField(node.op, attribute, fields[field]); };
    Indexing all{get(0), get(1), get(2), get(3), get(4)};
    Ints vector = readField(node.op, attribute, "index_vector_dim");
    int64_t axis = vector.empty() ? 0 : vector[0];
    if (axis == indices.getRank())
      indices = node.reshape(indices, join({indices.getShape(), Expr(1)}));
    TENCAST_CHECK(expectAxes({axis, all.indicesBatch}, indices.getRank()));
    TENCAST_CHECK(expectAxes({all.collapsed, all.operandBatch}, operand.getRank()));
    TENCAST_CHECK(expectAxes({all.indexed, all.operandBatch}, operand.getRank()));
    all.sliced = getOtherAxes({all.collapsed, all.operandBatch}, operand.getRank());
    int64_t rank = indices.getRank() - 1 + std::ssize(all.sliced);
    TENCAST_CHECK(expectAxes({all.window}, rank));
    TENCAST_CHECK(expect(!isFloat(indices.type) &&
                             indices.getExtent(axis) == std::ssize(all.indexed) &&
                             all.window.size() == all.sliced.size() &&
                             all.operandBatch.size() == all.indicesBatch.size(),
                         "the dimension numbers fit the operands"));
    for (auto [own, other] : llvm::zip_equal(all.operandBatch, all.indicesBatch)) {
      TENCAST_CHECK(node.requireEqual(operand.getExtent(own), indices.getExtent(other),
                                      "the batches differ"));
      other -= other > axis;
    }
    Ints order = getOtherAxes({axis}, indices.getRank());
    order.push_back(axis);
    all.indices = node.transpose(indices, order);
    all.batch = getOtherAxes({all.window}, rank);
    return all;
  }

  ArrayRef<Expr> getBatchShape() const { return indices.getShape().drop_back(); }

  /// Where in the operand an element lies, but for the starts that the indices give.
  Exprs locate(ArrayRef<Expr> place, ArrayRef<Expr> offsets) const {
    Exprs position(collapsed.size() + operandBatch.size() + sliced.size());
    for (auto [axis, offset] : llvm::zip_equal(sliced, offsets))
      position[axis] = offset;
    for (auto [axis, other] : llvm::zip_equal(operandBatch, indicesBatch))
      position[axis] = place[other];
    return position;
  }

  Scalar readStart(Point &at, ArrayRef<Expr> place, size_t component) const {
    return toIndex(at.read(indices, join({place, Expr(int64_t(component))})));
  }

  Ints window;    ///< The axes of the result that run along a slice.
  Ints collapsed; ///< The operand's, along which a slice has one element and no axis.
  Ints operandBatch;
  Ints indicesBatch;
  Ints indexed;   ///< The operand's axis for each component of an index.
  Ints sliced;    ///< The operand's axis for each of `window`.
  Ints batch;     ///< The other axes of the result.
  Tensor indices; ///< [batch..., component]
};

Expected<Tensor> lowerGather(Node &node) {
  Tensor x = node.inputs[0];
  TENCAST_TRY(Indexing how,
              Indexing::read(node, x, node.inputs[1], "dimension_numbers",
                             {"offset_dims", "collapsed_slice_dims", "operand_batching_dims",
                              "start_indices_batching_dims", "start_index_map"}));
  Ints given = readInts(node.op, "slice_sizes");
  Exprs sizes(given.begin(), given.end());
  if (node.inputs.size() > 2) {
    TENCAST_TRY(sizes, node.getSizes(node.inputs[2], x.getRank()));
  }
  TENCAST_CHECK(expect(std::ssize(sizes) == x.getRank(), "a size for each axis"));
  for (auto [size, extent] : llvm::zip_equal(sizes, x.getShape()))
    TENCAST_CHECK(node.require({size, extent - size}, "a slice is larger than the operand"));
  for (int64_t axis : llvm::concat<int64_t>(how.collapsed, how.operandBatch))
    TENCAST_CHECK(expect(!provablyLess(1, std::exchange(sizes[axis], 1)),
                         "a slice has one element along a collapsed axis or a batch"));

  Ints order = llvm::to_vector(llvm::concat<int64_t>(how.batch, how.window));
  Exprs shape = graph::permute(join({how.getBatchShape(), graph::permute(sizes, how.sliced)}),
                               graph::invertPermutation(order));
  TENCAST_CHECK(checkShape(shape));
  if (x.getElementCount() == 0)
    return node.fill(shape, x.type, 0);
  // With symbolic shapes, JAX writes a plain slice as a gather.
  std::optional<Exprs> known =
      product(how.getBatchShape()) == 1 ? node.getKnownValues().find(how.indices) : std::nullopt;
  return node.map(shape, [&](Point &at) {
    Exprs place = graph::permute(at.getPosition(), how.batch);
    Exprs source = how.locate(place, graph::permute(at.getPosition(), how.window));
    Scalars starts;
    for (auto [component, axis] : llvm::enumerate(how.indexed)) {
      Expr last = x.getExtent(axis) - sizes[axis];
      source[axis] += known ? minimum(maximum((*known)[component], 0), last)
                            : Expr::operand(std::ssize(starts), last + 1);
      if (!known)
        starts.push_back(how.readStart(at, place, component));
    }
    return at.readAt(x, source, starts);
  });
}

/// A scatter of one slice, as `x.at[i].set(...)` gives, is an update of a box of `sizes`.
Expected<Tensors> scatterOnce(Node &node, const Indexing &how, Tensors bases,
                              ArrayRef<Tensor> updates, ArrayRef<Expr> sizes) {
  SmallVector<Start> starts(sizes.size(), {.known = 0});
  Exprs guards;
  for (auto [component, axis] : llvm::enumerate(how.indexed)) {
    Start &start = starts[axis];
    start.last = bases[0].getExtent(axis) - sizes[axis];
    start.known = node.getKnownValues().find(how.indices, int64_t(component));
    if (start.known) {
      llvm::append_range(guards, graph::getBoundsGuards(*start.known, start.last + 1));
      start.known = minimum(maximum(*start.known, 0), start.last);
    } else {
      Exprs place = join({Exprs(how.batch.size()), Expr(int64_t(component))});
      start.value = node.map({}, [&](Point &at) { return at.read(how.indices, place); });
    }
  }
  Box box(node, starts);
  Tensors old = bases;
  for (auto [index, base] : llvm::enumerate(bases)) {
    Tensor patch = node.map(sizes, [&](Point &at) {
      Scalar isInside = at.within(guards);
      for (const Start &start : starts) {
        if (start.known)
          continue;
        Scalar first = toIndex(at.read(start.value));
        isInside = isInside & (first >= 0);
        isInside = isInside & (first <= at.index(start.last));
      }
      Scalars arguments;
      for (const Tensor &tensor : old)
        arguments.push_back(box.read(at, tensor));
      for (const Tensor &tensor : updates)
        arguments.push_back(at.read(tensor));
      Scalar fresh = evaluate(at, node.op->getRegion(0), arguments)[index];
      return select(isInside, fresh, arguments[index]);
    });
    base = node.update(base, patch, box.origin, box.dynamic);
  }
  return bases;
}

/// As in XLA, a slice that is partly outside is dropped whole.
Expected<Tensors> lowerScatter(Node &node) {
  size_t count = node.inputs.size() / 2;
  Tensors bases(ArrayRef(node.inputs).take_front(count));
  Tensors updates(ArrayRef(node.inputs).take_back(count));
  TENCAST_CHECK(expect(node.inputs.size() % 2 == 1, "updates for each input"));
  TENCAST_CHECK(conformAll(node, bases));
  TENCAST_CHECK(conformAll(node, updates));
  Exprs shape(bases[0].getShape());
  TENCAST_TRY(Indexing how,
              Indexing::read(node, bases[0], node.inputs[count], "scatter_dimension_numbers",
                             {"update_window_dims", "inserted_window_dims", "input_batching_dims",
                              "scatter_indices_batching_dims", "scatter_dims_to_operand_dims"}));
  Ints order = llvm::to_vector(llvm::concat<int64_t>(how.batch, how.window));
  TENCAST_CHECK(expect(updates[0].getRank() == std::ssize(order), "the rank of the updates"));
  Exprs window = graph::permute(updates[0].getShape(), how.window);
  Exprs sizes(shape.size(), 1);
  for (auto [axis, size] : llvm::zip_equal(how.sliced, window)) {
    TENCAST_CHECK(node.require(shape[axis] - size, "an update is larger than the input"));
    sizes[axis] = size;
  }

  for (auto [index, base, update] : llvm::enumerate(bases, updates)) {
    TENCAST_TRY(update, node.conform(node.transpose(update, order),
                                     join({how.getBatchShape(), window}), "the updates"));
    TENCAST_CHECK(expect(update.type == base.type, "the updates have the input's type"));
    TENCAST_TRY(update, promote(node, update, index));
    base = node.cast(base, update.type);
  }
  SmallVector<ElementType> types = getTypes(bases);
  mlir::Region &region = node.op->getRegion(0);
  TENCAST_CHECK(
      checkScalarRegion(region, llvm::to_vector(llvm::concat<ElementType>(types, types)), types));
  if (product(how.getBatchShape()) == 1 && product(shape).getRange().min > 0) {
    for (Tensor &update : updates)
      update = node.reshape(update, sizes);
    return scatterOnce(node, how, bases, updates, sizes);
  }

  // The last axes that each slice covers whole make a row.
  size_t whole = 0;
  for (int64_t axis = std::ssize(shape) - 1;
       whole < window.size() && how.sliced.end()[-1 - int64_t(whole)] == axis &&
       sizes[axis] == shape[axis] && !llvm::is_contained(how.indexed, axis);
       --axis)
    ++whole;
  Exprs outer(ArrayRef(shape).drop_back(whole));
  Expr width = product(ArrayRef(shape).take_back(whole));
  Exprs places = join({how.getBatchShape(), ArrayRef(window).drop_back(whole)});
  Tensor rows = node.map(places, [&](Point &at) {
    ArrayRef<Expr> place = ArrayRef(at.getPosition()).take_front(how.batch.size());
    Exprs offsets(ArrayRef(at.getPosition()).drop_front(place.size()));
    offsets.append(whole, 0);
    Exprs strides = getDenseStrides(outer);
    Scalar row =
        at.index(getOffset(ArrayRef(how.locate(place, offsets)).drop_back(whole), strides));
    Scalar isInside = at.constant(Bool, 1);
    for (auto [component, axis] : llvm::enumerate(how.indexed)) {
      Scalar start = how.readStart(at, place, component);
      isInside = isInside & (start >= 0);
      isInside = isInside & (start <= at.index(shape[axis] - sizes[axis]));
      row = row + start * at.index(strides[axis]);
    }
    return select(isInside, row, -1);
  });
  rows = node.reshape(rows, product(places));

  for (auto [base, update] : llvm::zip_equal(bases, updates)) {
    update = node.reshape(update, {product(places), width});
    base = node.reshape(base, {product(outer), width});
  }
  TENCAST_TRY(bases, scatterRows(node, region, bases, rows, updates));
  for (Tensor &base : bases)
    base = node.reshape(base, shape);
  return bases;
}

} // namespace

Operators getIndexingOperators() {
  using enum ComplexUse;
  return {
      {"dynamic_gather", 3, single(lowerGather), 0, EachPart},
      {"dynamic_slice", atLeast(1), single(lowerDynamicSlice), 0, EachPart},
      {"dynamic_update_slice", atLeast(2), single(lowerDynamicUpdateSlice), 0, EachPart},
      {"gather", 2, single(lowerGather), 0, EachPart},
      {"scatter", atLeast(3), lowerScatter, 1, Whole},
  };
}

} // namespace tencast::stablehlo
