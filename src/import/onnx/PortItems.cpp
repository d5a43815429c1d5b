// Assembles sequences and maps from tensors, and takes them apart.
#include "import/onnx/PortItems.h"

#include "import/Unrounded.h"

namespace tencast::onnx {
namespace {

/// The offset and the rank come before the extents in a `LayoutRow`.
constexpr int64_t firstExtentColumn = 2;

Sequence assembleSequence(Function &function, const PortForm &form, const Tensor &stack) {
  TensorBuilder e(function.context, "input", form.name);
  Padded padded{.boxes = stack};
  Tensors columns;
  for (auto [axis, box] : llvm::enumerate(padded.getBox())) {
    Tensor given = function.inputs.lookup(form.getExtentsName(int64_t(axis)));
    padded.ragged.push_back(bool(given));
    columns.push_back(given);
  }
  if (!llvm::is_contained(padded.ragged, true))
    return {stack.type, padded};
  padded.extents = e.map({padded.getLength(), stack.getRank() - 1}, [&](Point &at) {
    Scalar extent = at.index(0);
    for (auto [axis, column, box] : llvm::enumerate(columns, padded.getBox()))
      extent = select(at.index(at[1]) == at.index(int64_t(axis)),
                      column ? at.read(column, {at[0]}) : at.index(box), extent);
    return extent;
  });
  return {stack.type, padded};
}

std::optional<Item> assembleInput(Function &function, const PortForm &form) {
  Item item{.tensor = function.inputs.lookup(form.name), .holdsStrings = form.holdsStrings};
  if (form.kind == PortForm::Kind::Map) {
    item.mapKeys = function.inputs.lookup(form.getKeysName());
    item.hasStringKeys = form.hasStringKeys;
  } else if (form.kind == PortForm::Kind::Sequence && item.tensor) {
    if (item.tensor.getRank() == 0)
      return std::nullopt;
    item.sequence = assembleSequence(function, form, std::exchange(item.tensor, {}));
  } else if (form.kind == PortForm::Kind::Sequence) {
    Tensors list;
    while (Tensor element = function.inputs.lookup(form.getElementName(std::ssize(list))))
      list.push_back(element);
    if (!list.empty())
      item.sequence = Sequence{list.front().type, std::nullopt, list};
  }
  return item ? std::optional(item) : std::nullopt;
}

/// The flat tensor and its layout. A list's tensors keep their own sizes and ranks.
std::pair<Tensor, Tensor> flattenSequence(TensorBuilder &e, const Sequence &sequence) {
  int64_t rank = sequence.front ? std::ssize(sequence.front->ragged) : 0;
  for (const Tensor &tensor : sequence.back)
    rank = std::max(rank, tensor.getRank());
  int64_t width = firstExtentColumn + 2 * rank;

  Tensors values{e.fill(Expr(0), sequence.type, 0)};
  Tensors rows{e.fill({0, width}, ElementType::Int64, 0)};
  Expr offset = 0;
  // Appends a tensor, and gives the row for one of this shape at its start.
  auto append = [&](const Tensor &tensor, ArrayRef<Expr> shape) {
    Exprs row = join({offset, Expr(std::ssize(shape)), shape, getDenseStrides(shape)});
    row.resize(width, 0);
    offset = offset + tensor.getElementCount();
    values.push_back(e.reshape(roundToType(e.getBuilder(), tensor), tensor.getElementCount()));
    return e.getKnownValues().materialize(e.getBuilder(), ElementType::Int64, {1, width}, row);
  };
  if (const std::optional<Padded> &front = sequence.front) {
    Tensor first = append(front->boxes, front->getBox());
    rows.push_back(e.map({front->getLength(), width}, [&](Point &at) {
      Scalar cell = select(at.within({-at[1]}), at.index(at[0] * product(front->getBox())),
                           at.read(first, {0, at[1]}));
      if (!front->extents)
        return cell;
      Expr axis = at[1] - firstExtentColumn;
      Exprs guards{axis, std::ssize(front->ragged) - 1 - axis};
      return select(at.within(guards), at.read(front->extents, {at[0], axis}, guards), cell);
    }));
  }
  for (const Tensor &tensor : sequence.back)
    rows.push_back(append(tensor, tensor.getShape()));
  return {llvm::cantFail(e.concat(values, 0)), llvm::cantFail(e.concat(rows, 0))};
}

StringRef describeKind(const PortForm &form) {
  if (form.kind == PortForm::Kind::Maps)
    return form.hasStringKeys ? "maps from strings" : "maps from integers";
  if (form.kind == PortForm::Kind::Sequence)
    return form.holdsStrings ? "a sequence of strings" : "a sequence of numbers";
  return form.holdsStrings ? "a tensor of strings" : "a tensor of numbers";
}

/// Declared shapes are often stale, but a caller relies on the declared type.
Error checkOutput(const PortForm &form, const Item &item, std::optional<ElementType> declared) {
  if (!item && form.isOptional && declared)
    return Error::success();
  TENCAST_TRY(PortForm found, inferForm(form.name, item));
  if (describeKind(found) != describeKind(form) || found.keys != form.keys)
    return makeError("it is declared as {0}, but the graph computes {1}", describeKind(form),
                     describeKind(found));
  if (found.isOptional && !form.isOptional)
    return makeError("the graph computes an optional, but it is not declared as one");
  ElementType type = item.sequence ? item.sequence->type : item.tensor.type;
  if (declared && declared != type)
    return makeError("it is declared with the type {0}, but the graph computes {1}",
                     getInfo(*declared).name, getInfo(type).name);
  return Error::success();
}

} // namespace

llvm::StringMap<Item> assembleInputs(Function &function, const LoweredModel &lowered) {
  llvm::StringMap<Item> items = lowered.emptyInputs;
  for (const auto &[name, tensor] : function.inputs)
    if (!findForm(lowered.forms.inputs, name))
      items[name] = {tensor};
  for (const PortForm &form : lowered.forms.inputs)
    if (std::optional<Item> item = assembleInput(function, form))
      items[form.name] = *item;
  return items;
}

Expected<PortForm> inferForm(StringRef name, const Item &item) {
  if (!item)
    return makeError("the graph computes an optional with no element, but the output does not "
                     "declare an optional's type");
  if (item.mapKeys)
    return makeError("a map is supported only as an input");
  PortForm form{
      .name = name.str(), .isOptional = bool(item.isPresent), .holdsStrings = item.holdsStrings};
  if (item.sequence)
    form.kind = PortForm::Kind::Sequence;
  if (item.keys) {
    form.kind = PortForm::Kind::Maps;
    form.hasStringKeys = item.keys->areStrings;
    form.keys.assign(item.keys->values.begin(), item.keys->values.end());
  }
  return form;
}

Error addOutput(Function &function, const PortForm &form, const Item &item,
                std::optional<ElementType> declared) {
  TENCAST_CHECK(checkOutput(form, item, declared));
  TensorBuilder e(function.context, "output", form.name);
  mlir::Location location = mlir::NameLoc::get(function.builder.getStringAttr(form.name));
  function.builder.setLoc(location);
  ElementType type = declared.value_or(ElementType::Float32);
  if (form.kind == PortForm::Kind::Sequence) {
    auto [values, layout] = flattenSequence(e, item.sequence.value_or(Sequence{type}));
    TENCAST_CHECK(checkShape(values.getShape()));
    function.addOutput(form.name, values);
    function.addOutput(form.getLayoutName(), layout);
  } else {
    function.addOutput(form.name, item ? item.tensor : e.fill(Expr(0), type, 0));
  }
  function.builder.setLoc(location);
  if (form.isOptional)
    function.addOutput(form.getPresentName(), getPresence(e, item));
  return Error::success();
}

void declareParts(const PortForms &forms, std::vector<Placeholder> &outputs) {
  for (Placeholder &output : std::exchange(outputs, {})) {
    const PortForm *form = findForm(forms.outputs, output.name);
    outputs.push_back(std::move(output));
    if (form && form->kind == PortForm::Kind::Sequence) {
      std::string name = form->getLayoutName();
      outputs.push_back(
          {name, ElementType::Int64, {Expr::symbol(name + ":0"), Expr::symbol(name + ":1")}});
    }
    if (form && form->isOptional)
      outputs.push_back({form->getPresentName(), ElementType::Bool});
  }
}

} // namespace tencast::onnx
