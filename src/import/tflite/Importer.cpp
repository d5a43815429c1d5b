// TFLite as a front end.
#include "import/tflite/Importer.h"

#include "import/Blockers.h"
#include "import/Function.h"
#include "import/tflite/Declarations.h"
#include "import/tflite/Node.h"

namespace tencast::tflite {
namespace {

class TfliteFrontend final : public Frontend {
public:
  StringRef getName() const override { return "TFLite"; }
  OperatorFamilies listOperators() const override { return tflite::listOperators(); }

  bool recognizes(const Source &source) const override {
    return Model::recognizes(source.buffer->getBuffer());
  }

  Expected<std::vector<std::string>> listEntries(const Source &source) const override {
    TENCAST_TRY(Model model, Model::parse(source));
    auto names = llvm::map_range(model.entries, std::mem_fn(&Entry::name));
    return std::vector<std::string>(names.begin(), names.end());
  }

  Expected<Summary> summarize(const Source &source, const ImportOptions &options) const override {
    TENCAST_TRY(Model model, Model::parse(source));
    TENCAST_TRY(Declarations declared, Declarations::read(model, options));
    Summary summary{.signature = declared.ports.signature,
                    .defaultDims = declared.getDefaultDims(),
                    .quantization = declared.getQuantization()};
    for (auto [index, subgraph] : llvm::enumerate(model.subgraphs))
      if (&subgraph == declared.subgraph ||
          !std::ranges::count(model.entries, int64_t(index), &Entry::subgraph))
        for (const OperatorInfo &op : subgraph.operators)
          ++summary.operators[op.type];
    return summary;
  }

  Expected<std::vector<InputType>> readInputTypes(const Source &source,
                                                  ArrayRef<std::string> names) const override {
    TENCAST_TRY(Model model, Model::parse(source));
    TENCAST_TRY(Declarations declared, Declarations::read(model, {}));
    std::vector<InputType> types;
    for (const std::string &name : names) {
      TENCAST_TRY(types.emplace_back(), declared.ports.getInputType(name));
    }
    return types;
  }

  Expected<mlir::OwningOpRef<mlir::ModuleOp>>
  importModel(mlir::MLIRContext &context, const Source &source,
              const ImportOptions &options) const override {
    TENCAST_TRY(Model model, Model::parse(source));
    TENCAST_TRY(Declarations declared, Declarations::read(model, options));
    Function function(context, declared.ports.signature, options);
    Tensors arguments;
    for (const Placeholder &input : declared.ports.inputs)
      arguments.push_back(function.inputs.at(input.name));

    Scope scope(model, declared.variables, function.context);
    Expected<Tensors> results = [&]() -> Expected<Tensors> {
      TENCAST_CHECK(declared.variables.load(scope, function));
      return scope.run(*declared.subgraph, arguments, declared.outputs);
    }();
    if (!results) {
      Blockers blockers;
      blockers.add("the model", results.takeError());
      return blockers.getError();
    }
    for (auto [output, result] : llvm::zip(declared.ports.signature.outputs, *results))
      function.addOutput(output.name, result);
    declared.variables.store(scope, function);
    return function.finish();
  }

  Expected<Metadata> readMetadata(const Source &source) const override {
    TENCAST_TRY(Model model, Model::parse(source));
    TENCAST_TRY(const Entry *entry, model.findEntry());
    return Metadata{.graphName = model.subgraphs[entry->subgraph].name,
                    .description = readName(model.raw->description())};
  }

  Expected<std::optional<NodeNames>> readNodeNames(const Source &source) const override {
    TENCAST_TRY(Model model, Model::parse(source));
    NodeNames names;
    for (const Subgraph &subgraph : model.subgraphs) {
      for (const OperatorInfo &op : subgraph.operators) {
        names.nodes.insert(op.name);
        for (int32_t output : op.outputs)
          names.producers.emplace(subgraph.tensors[output].name, op.name);
      }
    }
    return names;
  }
};

} // namespace

const Frontend &getFrontend() {
  static const TfliteFrontend frontend;
  return frontend;
}

} // namespace tencast::tflite
