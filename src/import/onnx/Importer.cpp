// The importer's entry points: they wrap the graph in a function, or only read its declarations.
#include "import/onnx/Importer.h"

#include "graph/Lookups.h"
#include "import/Function.h"
#include "import/onnx/Bags.h"
#include "import/onnx/Declarations.h"
#include "import/onnx/GraphImporter.h"
#include "import/onnx/PortItems.h"
#include "import/onnx/tencast_onnx.pb.h"

namespace tencast::onnx {
namespace {

using Module = mlir::OwningOpRef<mlir::ModuleOp>;

/// What an import learns beside the graph.
struct Findings {
  std::vector<std::string> computedDims;
  std::vector<PortForm> outputForms;
};

Error addDeclaredOutput(Function &function, const LoweredModel &lowered,
                        const proto::ValueInfoProto &declared, const Item &item, Findings &found) {
  std::optional<ElementType> type;
  PortForm form{declared.name()};
  if (const PortForm *known = findForm(lowered.forms.outputs, form.name))
    form = *known;
  if (int32_t dataType = declared.type().tensor_type().elem_type()) {
    TENCAST_TRY(type, getElementType(dataType));
  } else {
    TENCAST_TRY(form, inferForm(form.name, item));
  }
  if (!form.isPlain())
    found.outputForms.push_back(form);
  return addOutput(function, form, item, type);
}

/// A program of PyTorch's holds only for sizes that pass its guards. Each is an entry of the
/// metadata, "tencast.guard.TEXT", with an expression of extents that must not be negative.
Error requireGuards(Function &function, const proto::GraphProto &graph) {
  llvm::StringMap<Expr> extents;
  for (const auto &[name, input] : function.inputs)
    for (auto [axis, extent] : llvm::enumerate(input.getShape()))
      extents[llvm::formatv("{0}:{1}", name, axis).str()] = extent;
  for (const proto::StringStringEntryProto &entry : graph.metadata_props()) {
    StringRef text = entry.key();
    if (!text.consume_front("tencast.guard."))
      continue;
    TENCAST_TRY(Expr guard, Expr::parse(entry.value()));
    bool isKnown = true;
    guard = guard.substitute([&](const Atom &variable) {
      isKnown &= extents.contains(variable.name);
      return std::optional(extents.lookup(variable.name));
    });
    if (!isKnown)
      return makeError("the guard {0} names an axis that no input has", text);
    std::string problem = "the model was exported only for sizes with " + text.str();
    if (provablyLess(guard, 0))
      return makeError("{0}", problem);
    function.builder.require(guard, problem);
  }
  return Error::success();
}

Expected<Module> buildModule(mlir::MLIRContext &context, const LoweredModel &lowered,
                             Findings &found) {
  const ImportOptions &options = lowered.options;
  const proto::GraphProto &graph = lowered.getGraph();
  TENCAST_TRY(auto declarations, getOutputs(graph, options));
  Blockers blockers;
  TENCAST_TRY(Signature signature, declareInputs(graph, options, blockers));

  Function function(context, signature, options);
  function.context.defersRounding = true;
  TENCAST_CHECK(requireGuards(function, graph));
  auto names = llvm::map_to_vector(declarations,
                                   [](const auto *output) { return StringRef(output->name()); });
  auto outputs = importGraph(lowered.model, function.context, assembleInputs(function, lowered),
                             names, blockers);
  found.computedDims = function.context.computed.getNames();
  for (auto [declared, output] : llvm::zip_equal(llvm::make_pointee_range(declarations), outputs))
    if (output)
      blockers.add("output '" + declared.name() + "'",
                   addDeclaredOutput(function, lowered, declared, *output, found));
  TENCAST_CHECK(blockers.getError());

  if (!function.op.getOps<graph::LookupOp>().empty())
    function.op->setAttr(graph::baggedInputsAttribute,
                         function.builder.getStrArrayAttr(findBaggedInputs(graph)));
  return function.finish();
}

/// Also completes the forms of the outputs.
Expected<Signature> inferSignature(const LoweredModel &lowered, PortForms &forms) {
  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  Findings found;
  TENCAST_TRY(Module module, buildModule(context, lowered, found));
  forms.outputs = std::move(found.outputForms);
  return graph::getSignature(*module->getOps<mlir::func::FuncOp>().begin());
}

/// The options may also bound a size that the model computes, which only an import can name.
Error checkOptions(const LoweredModel &lowered) {
  const ImportOptions &options = lowered.options;
  const proto::GraphProto &graph = lowered.getGraph();
  TENCAST_CHECK(getOutputs(graph, options).takeError());
  if (!llvm::errorToBool(checkDimNames(graph, options, {})))
    return Error::success();
  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  Findings found;
  llvm::consumeError(buildModule(context, lowered, found).takeError());
  return checkDimNames(graph, options, found.computedDims);
}

/// The signature with made-up values for the inputs that decide shapes: zeros, or ones.
Expected<Signature> inferWithValues(LoweredModel lowered, bool useOnes, PortForms &forms) {
  ImportOptions &options = lowered.options;
  Blockers unused;
  TENCAST_TRY(Signature declared, declareInputs(lowered.getGraph(), options, unused));
  return llvm::handleExpected(
      inferSignature(lowered, forms), [&] { return inferWithValues(lowered, useOnes, forms); },
      [&](const NeedsInputValues &need) -> Error {
        for (const Placeholder &input : declared.inputs) {
          if (!llvm::is_contained(need.inputs, input.name))
            continue;
          TENCAST_TRY(HostTensor value,
                      HostTensor::allocate(
                          input.type,
                          llvm::map_to_vector(input.shape, std::mem_fn(&Expr::getConstantTerm))));
          uint64_t bits = input.type == ElementType::Float32 ? std::bit_cast<uint32_t>(1.0F) : 1;
          bits *= useOnes;
          for (int64_t at = 0; at < value.getByteSize(); at += getInfo(input.type).bytes)
            std::memcpy(value.data.get() + at, &bits, getInfo(input.type).bytes);
          options.constants[input.name] = value;
        }
        return Error::success();
      });
}

/// Sets the outputs of a model that imports only when more is fixed. Types do not depend on sizes,
/// so any that it takes show them. Returns false if it takes none of those tried.
bool probeOutputs(LoweredModel lowered, Signature &signature, PortForms &forms) {
  for (int64_t size : {1, 4, 256}) {
    for (const Dimension &dim : signature.dims) {
      int64_t value = std::clamp(size, dim.range.min, dim.range.max);
      lowered.options.dims[dim.name] = {value, value};
    }
    for (bool useOnes : {false, true}) {
      std::optional<Signature> fixed = expectedToOptional(inferWithValues(lowered, useOnes, forms));
      if (!fixed)
        continue;
      signature.outputs = std::move(fixed->outputs);
      for (Placeholder &output : signature.outputs)
        output.shape.clear(); // Even the rank may follow the sizes.
      return true;
    }
  }
  return false;
}

class Surveyor {
public:
  Surveyor(const Model &model, Summary &summary) : model(model), summary(summary) {}

  Error survey(const proto::GraphProto &graph) {
    for (const proto::TensorProto &initializer : graph.initializer())
      TENCAST_CHECK(survey(initializer));
    for (const proto::SparseTensorProto &sparse : graph.sparse_initializer())
      TENCAST_CHECK(survey(sparse));
    return survey(graph.node());
  }

  Error survey(const google::protobuf::RepeatedPtrField<proto::NodeProto> &nodes) {
    for (const proto::NodeProto &node : nodes) {
      ++summary.operators[node.op_type()];
      for (const proto::AttributeProto &attribute : node.attribute())
        TENCAST_CHECK(survey(attribute));
    }
    return Error::success();
  }

  Error survey(const proto::AttributeProto &attribute) {
    TENCAST_CHECK(survey(attribute.sparse_tensor()));
    return attribute.has_g() ? survey(attribute.g()) : survey(attribute.t());
  }

private:
  Error survey(const proto::SparseTensorProto &sparse) {
    TENCAST_CHECK(survey(sparse.values()));
    return survey(sparse.indices());
  }

  Error survey(const proto::TensorProto &tensor) {
    if (tensor.data_location() != proto::TensorProto::EXTERNAL)
      return Error::success();
    TENCAST_TRY(std::string file, model.findExternalFile(tensor));
    if (!llvm::is_contained(summary.externalFiles, file))
      summary.externalFiles.push_back(file);
    return Error::success();
  }

  const Model &model;
  Summary &summary;
};

/// Those of the ports that the options leave. Null if there are none.
std::shared_ptr<const PortForms> keepForms(PortForms forms, const ImportOptions &options) {
  std::erase_if(forms.inputs,
                [&](const PortForm &form) { return options.constants.contains(form.name); });
  std::erase_if(forms.outputs, [&](const PortForm &form) {
    return !options.outputs.empty() && !llvm::is_contained(options.outputs, form.name);
  });
  if (forms.inputs.empty() && forms.outputs.empty())
    return nullptr;
  return std::make_shared<PortForms>(std::move(forms));
}

/// The outputs' types may have to be inferred, which takes some rank that the model accepts.
Expected<Summary> summarizeUnranked(const Source &source, ImportOptions options,
                                    const std::vector<std::string> &unranked) {
  constexpr int64_t highestLikelyRank = 5;
  for (int64_t rank = 0;; ++rank) {
    for (const std::string &name : unranked)
      options.ranks[name] = rank;
    Expected<Summary> summary = summarize(source, options);
    if (summary) {
      for (Placeholder &input : summary->signature.inputs)
        if (llvm::is_contained(unranked, input.name))
          input.shape.clear();
      summary->unranked = unranked;
    }
    if (summary || rank == highestLikelyRank)
      return summary;
    llvm::consumeError(summary.takeError());
  }
}

} // namespace

Expected<Summary> summarize(const Source &source, const ImportOptions &given) {
  TENCAST_TRY(LoweredModel lowered, LoweredModel::parse(source, given));
  const Model &model = lowered.model;
  const ImportOptions &options = lowered.options;
  const proto::GraphProto &graph = lowered.getGraph();
  if (std::vector<std::string> unranked = findUnranked(graph, options); !unranked.empty())
    return summarizeUnranked(source, given, unranked);

  Summary summary;
  // Before version 4 of the format, every initializer had to be listed as an input.
  if (model.getProto().ir_version() >= 4)
    summary.overridable = findOverridable(graph, options);
  Surveyor surveyor(model, summary);
  TENCAST_CHECK(surveyor.survey(graph));
  for (const proto::FunctionProto &function : model.getProto().functions()) {
    TENCAST_CHECK(surveyor.survey(function.node()));
    for (const proto::AttributeProto &fallback : function.attribute_proto())
      TENCAST_CHECK(surveyor.survey(fallback));
  }

  Blockers blockers;
  TENCAST_TRY(summary.signature, declareInputs(graph, options, blockers));
  TENCAST_CHECK(checkOptions(lowered));
  PortForms forms = lowered.forms;
  if (!llvm::errorToBool(blockers.getError()) &&
      declareOutputs(graph, options, summary.signature)) {
    declareParts(forms, summary.signature.outputs);
  } else {
    // Only an import can infer an undeclared type, or list all that blocks the model.
    Expected<Signature> inferred = inferSignature(lowered, forms);
    if (inferred)
      summary.signature = std::move(*inferred);
    else if (inferred.errorIsA<NeedsFixedDims>() && probeOutputs(lowered, summary.signature, forms))
      llvm::consumeError(inferred.takeError());
    else
      return inferred.takeError();
  }
  summary.forms = keepForms(std::move(forms), options);
  return summary;
}

Expected<Module> importModel(mlir::MLIRContext &context, const Source &source,
                             const ImportOptions &options) {
  TENCAST_TRY(LoweredModel lowered, LoweredModel::parse(source, options));
  Findings unused;
  return buildModule(context, lowered, unused);
}

Expected<Module> importPlainModel(mlir::MLIRContext &context, const Source &source,
                                  const ImportOptions &options) {
  TENCAST_TRY(LoweredModel lowered, LoweredModel::parse(source, options));
  Findings found;
  TENCAST_TRY(Module module, buildModule(context, lowered, found));
  if (!lowered.forms.inputs.empty() || !found.outputForms.empty())
    return makeError("an input or an output is no tensor of numbers");
  return module;
}

} // namespace tencast::onnx
