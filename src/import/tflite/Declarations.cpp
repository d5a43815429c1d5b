// Turns a signature's tensors into placeholders.
#include "import/tflite/Declarations.h"

namespace tencast::tflite {
namespace {

Expected<std::vector<Placeholder>> declare(const Subgraph &subgraph, ArrayRef<Entry::Port> ports,
                                           llvm::function_ref<bool(StringRef)> isUsed) {
  std::vector<Placeholder> placeholders;
  for (const auto &[name, index] : ports) {
    const TensorInfo &tensor = subgraph.tensors[index];
    if (isUsed(name))
      TENCAST_CHECK(tensor.check());
    if (isUsed(name) && (tensor.isComplex() || tensor.isHandle()))
      return makeError("'{0}' is {1}, which no input or output may be", name,
                       tensor.isComplex() ? "complex" : "a resource");
    placeholders.push_back({name, tensor.type, tensor.getShape(name)});
  }
  return placeholders;
}

/// A size that an operator computes is called NODE:WHAT.
bool isNamedAfterNode(const Model &model, StringRef dim) {
  return llvm::any_of(model.subgraphs, [&](const Subgraph &subgraph) {
    return llvm::any_of(subgraph.operators,
                        [&](const OperatorInfo &op) { return dim.starts_with(op.name + ":"); });
  });
}

} // namespace

Expected<Declarations> Declarations::read(const Model &model, const ImportOptions &options) {
  TENCAST_TRY(const Entry *entry, model.findEntry());
  const Subgraph &subgraph = model.subgraphs[entry->subgraph];
  std::vector<Entry::Port> offered = entry->outputs;
  for (const std::string &name : options.outputs)
    if (auto tensor = std::ranges::find(subgraph.tensors, name, &TensorInfo::name);
        tensor != subgraph.tensors.end() && !std::ranges::count(offered, name, &Entry::Port::name))
      offered.push_back({name, int32_t(tensor - subgraph.tensors.begin())});

  TENCAST_TRY(auto inputs, declare(subgraph, entry->inputs, [](StringRef) { return true; }));
  TENCAST_TRY(auto outputs, declare(subgraph, offered, [&](StringRef name) {
                return options.outputs.empty() || llvm::is_contained(options.outputs, name);
              }));
  if (outputs.empty())
    return makeError("the model has no outputs");
  Declarations declared{entry, &subgraph};
  TENCAST_TRY(declared.ports,
              Ports::select(std::move(inputs), outputs, options,
                            [&](StringRef dim) { return isNamedAfterNode(model, dim); }));
  for (size_t index : declared.ports.keptOutputs)
    declared.outputs.push_back(offered[index].tensor);
  TENCAST_TRY(declared.variables, Variables::find(model, subgraph));
  declared.variables.declare(declared.ports.signature);
  return declared;
}

std::map<std::string, int64_t> Declarations::getDefaultDims() const {
  std::map<std::string, int64_t> sizes;
  for (auto [port, input] : llvm::zip(entry->inputs, ports.inputs)) {
    const Ints &stored = subgraph->tensors[port.tensor].shape;
    Exprs declared = subgraph->tensors[port.tensor].getShape(port.name);
    if (!std::ranges::count(ports.signature.inputs, port.name, &Placeholder::name))
      continue;
    for (auto [axis, size] : llvm::enumerate(stored)) {
      // The converter writes 1 for a size that it does not know, which suits only a batch.
      if (declared[axis].isConstant() || size < (axis == 0 && stored.size() > 1 ? 1 : 2))
        continue;
      // These sizes go together, as the batches of two inputs do.
      if (input.shape[axis].getRange().max < Expr::unboundedDim)
        return {};
      sizes[declared[axis].asAtom()->name] = size;
    }
  }
  return sizes;
}

PortQuantization Declarations::getQuantization() const {
  PortQuantization quantized;
  for (const auto &[name, tensor] : entry->inputs)
    if (const Quantization &quantization = subgraph->tensors[tensor].quantization)
      quantized.inputs[name] = quantization;
  for (auto [output, tensor] : llvm::zip(ports.signature.outputs, outputs))
    if (const Quantization &quantization = subgraph->tensors[tensor].quantization)
      quantized.outputs[output.name] = quantization;
  return quantized;
}

} // namespace tencast::tflite
