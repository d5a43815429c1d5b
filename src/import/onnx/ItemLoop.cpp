// Finds the form in which a loop carries each sequence.
#include "import/onnx/ItemLoop.h"

namespace tencast::onnx {

Expected<Items> ItemLoop::build(const Expr &limit, const Tensor &condition, Body body) {
  for (auto [item, form] : llvm::zip_equal(initial, forms))
    if (item.sequence)
      TENCAST_CHECK(blameForms(includeShape(form.shape, *item.sequence)));
  Context &context = node.getContext();
  LoopNotes &notes = context.notes->enter(node.getName());
  if (notes.isWeary())
    recall(notes);
  // Nested loops would double their work with each level.
  bool mayMeasure =
      context.counters.empty() && llvm::all_of(forms, std::mem_fn(&Form::isStacked)) &&
      llvm::all_of(initial, [](const Item &item) { return item.sequence->getLength() == 0; });
  int64_t earlierDraws = context.drawCount;
  for (;; notes.countRetry()) {
    outerDims = context.computed.size();
    Tensors start = flatten(initial);
    Expected<Tensors> results = notes.attempt(context.notes, [&] {
      return node.loop(limit, condition, start, [&](const Expr &counter, ArrayRef<Tensor> current) {
        return iterate(counter, current, body);
      });
    });
    if (results) {
      remember(notes);
      return collect(*results);
    }
    if (!std::exchange(isStale, false))
      return results.takeError();
    llvm::consumeError(results.takeError());
    // Random numbers would differ between the two loops.
    if (mayMeasure && context.drawCount == earlierDraws)
      return measureAndStack(limit, condition, body);
  }
}

Error ItemLoop::blameForms(Error error) {
  isFormless = bool(error);
  return error;
}

void ItemLoop::remember(LoopNotes &notes) const {
  notes.sequences.clear();
  for (const Form &form : forms) {
    notes.sequences.push_back(form.isStacked ? std::nullopt : form.shape);
    // The next import makes its own dimensions.
    if (std::optional<SequenceShape> &shape = notes.sequences.back())
      forgetInnerExtents(*shape, node.getContext().computed, 0);
  }
}

void ItemLoop::recall(const LoopNotes &notes) {
  for (auto [item, form, earlier] : llvm::zip(initial, forms, notes.sequences)) {
    if (!item.sequence || !earlier || (form.shape && form.shape->size() != earlier->size()))
      continue;
    SequenceShape shape = form.shape.value_or(*earlier);
    for (auto [extent, other] : llvm::zip_equal(shape, *earlier))
      if (extent != other)
        extent.reset();
    form = {false, shape};
  }
}

Tensors ItemLoop::flatten(ArrayRef<Item> items) {
  Tensors tensors;
  for (auto [item, form] : llvm::zip_equal(items, forms))
    if (item.tensor)
      tensors.push_back(item.tensor);
    else if (form.shape && !form.isStacked)
      llvm::append_range(tensors, getParts(pad(node, *item.sequence, *form.shape)));
  return tensors;
}

Items ItemLoop::takeItems(ArrayRef<Tensor> &tensors) {
  Items items(initial);
  for (auto [item, form] : llvm::zip_equal(items, forms))
    if (item.tensor)
      item.tensor = tensors.consume_front();
    else if (form.isStacked)
      item.sequence = Sequence{item.sequence->type};
    else if (form.shape)
      item.sequence = takeParts(tensors, *form.shape);
  return items;
}

Error ItemLoop::review(Form &form, const Sequence &next) {
  std::optional<SequenceShape> shape = form.shape;
  TENCAST_CHECK(blameForms(includeShape(shape, next)));
  if (!shape)
    return Error::success();
  forgetInnerExtents(*shape, node.getContext().computed, outerDims);
  bool isStacked = form.isStacked && !llvm::is_contained(*shape, std::nullopt);
  isStale |= isStacked != form.isStacked || (!isStacked && shape != form.shape);
  form = {isStacked, shape};
  return Error::success();
}

Expected<Iteration> ItemLoop::iterate(const Expr &counter, ArrayRef<Tensor> current, Body body) {
  TENCAST_TRY(ItemIteration next, body(counter, takeItems(current)));
  for (auto [index, before, after, form] : llvm::enumerate(initial, next.carried, forms)) {
    if (bool(before.tensor) != bool(after.tensor) || bool(before) != bool(after) ||
        (before.sequence && before.sequence->type != after.sequence->type))
      return blameForms(
          makeError("carried value {0} changes its kind, which is not supported", index));
    if (after.sequence)
      TENCAST_CHECK(review(form, *after.sequence));
    if (form.isStacked)
      next.slices.push_back(after.sequence->back.front());
  }
  if (isStale)
    return makeError("a sequence needs another form");
  return Iteration{flatten(next.carried), next.slices, next.condition};
}

Expected<Items> ItemLoop::measureAndStack(const Expr &limit, const Tensor &condition, Body body) {
  auto listExtents = [&](const Tensor &tensor) {
    return node.getKnownValues().materialize(node.getBuilder(), ElementType::Int64,
                                             Expr(tensor.getRank()), tensor.getShape());
  };
  Items items;
  for (const Item &item : initial)
    items.push_back({.sequence = Sequence{item.sequence->type}});
  SmallVector<Exprs> boxes(items.size());
  auto measure = [&](const Expr &counter, ArrayRef<Tensor>) -> Expected<Iteration> {
    TENCAST_TRY(ItemIteration next, body(counter, items));
    Iteration measured{.condition = next.condition};
    for (auto [item, form, box] : llvm::zip_equal(next.carried, forms, boxes)) {
      box = Exprs(item.sequence->back.front().getShape());
      if (!form.isStacked)
        measured.slices.push_back(listExtents(item.sequence->back.front()));
    }
    return measured;
  };
  TENCAST_TRY(Tensors tables, node.loop(limit, condition, {}, measure));
  const Tensor *table = tables.begin();
  for (auto [form, box] : llvm::zip_equal(forms, boxes)) {
    if (form.isStacked)
      continue;
    Tensor largest = node.reduce(*table++, 0, Reduction::Max);
    for (auto [axis, extent, common] : llvm::enumerate(box, *form.shape)) {
      auto read = [&](Point &at) { return max(at.read(largest, {0, int64_t(axis)}), 0); };
      extent = common ? *common : node.defineSize(node.map({}, read), "extent", extent);
    }
  }

  auto stack = [&](const Expr &counter, ArrayRef<Tensor>) -> Expected<Iteration> {
    TENCAST_TRY(ItemIteration next, body(counter, items));
    Iteration stacked{.condition = next.condition};
    for (auto [item, form, box] : llvm::zip_equal(next.carried, forms, boxes)) {
      const Tensor &tensor = item.sequence->back.front();
      stacked.slices.push_back(form.isStacked ? tensor : node.map(box, [&](Point &at) {
        return at.read(tensor, at.getPosition(),
                       graph::getBoundsGuards(at.getPosition(), tensor.getShape()));
      }));
      if (!form.isStacked)
        stacked.slices.push_back(listExtents(tensor));
    }
    llvm::append_range(stacked.slices, next.slices);
    return stacked;
  };
  TENCAST_TRY(Tensors stacks, node.loop(limit, condition, {}, stack));
  ArrayRef<Tensor> rest = stacks;
  for (auto [item, form] : llvm::zip_equal(items, forms))
    item.sequence = takeParts(rest, *form.shape);
  llvm::append_range(items, toItems(rest));
  return items;
}

Expected<Items> ItemLoop::collect(ArrayRef<Tensor> results) {
  Items items = takeItems(results);
  size_t stackedCount = llvm::count_if(forms, std::mem_fn(&Form::isStacked));
  ArrayRef<Tensor> stacks = results.take_back(stackedCount);
  for (auto [item, start, form] : llvm::zip(items, initial, forms)) {
    if (!form.isStacked)
      continue;
    item.sequence = takeParts(stacks, *form.shape);
    Tensor &boxes = item.sequence->front->boxes;
    TENCAST_TRY(boxes, node.concat({pad(node, *start.sequence, *form.shape).boxes, boxes}, 0));
  }
  for (const Tensor &stack : results.drop_back(stackedCount))
    items.push_back({stack});
  return items;
}

} // namespace tencast::onnx
