// The importer's entry points: they wrap the graph in a function, or only read its declarations.
#include "import/onnx/Importer.h"

#include "graph/Lookups.h"
#include "import/Function.h"
#include "import/onnx/Bags.h"
#include "import/onnx/Declarations.h"
#include "import/onnx/GraphImporter.h"
#include "import/onnx/tencast_onnx.pb.h"

namespace tencast::onnx {
namespace {

using Module = mlir::OwningOpRef<mlir::ModuleOp>;

/// Declared shapes are often stale, but a caller relies on the declared type.
Error checkDeclaredType(const proto::ValueInfoProto &declared, const Tensor &output) {
  int32_t dataType = declared.type().tensor_type().elem_type();
  if (dataType == proto::TensorProto::UNDEFINED)
    return Error::success();
  TENCAST_TRY(ElementType type, getElementType(dataType));
  if (type != output.type)
    return makeError("it is declared with the type {0}, but the graph computes {1}",
                     getInfo(type).name, getInfo(output.type).name);
  return Error::success();
}

Expected<Module> buildModule(mlir::MLIRContext &context, const Model &model,
                             const ImportOptions &options,
                             std::vector<std::string> *computedDims = nullptr) {
  const proto::GraphProto &graph = model.getProto().graph();
  TENCAST_TRY(auto declarations, getOutputs(graph, options));
  Blockers blockers;
  TENCAST_TRY(Signature signature, declareInputs(graph, options, blockers));

  Function function(context, signature, options);
  function.context.defersRounding = true;
  auto names = llvm::map_to_vector(declarations,
                                   [](const auto *output) { return StringRef(output->name()); });
  Tensors outputs = importGraph(model, function.context, function.inputs, names, blockers);
  if (computedDims)
    *computedDims = function.context.computed.getNames();
  for (auto [declared, output] : llvm::zip_equal(llvm::make_pointee_range(declarations), outputs)) {
    if (!output)
      continue;
    if (Error error = checkDeclaredType(declared, output))
      blockers.add("output '" + declared.name() + "'", std::move(error));
    function.addOutput(declared.name(), output);
  }
  TENCAST_CHECK(blockers.getError());

  if (!function.op.getOps<graph::LookupOp>().empty())
    function.op->setAttr(graph::baggedInputsAttribute,
                         function.builder.getStrArrayAttr(findBaggedInputs(graph)));
  return function.finish();
}

Expected<Signature> inferSignature(const Model &model, const ImportOptions &options) {
  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  TENCAST_TRY(Module module, buildModule(context, model, options));
  return graph::getSignature(*module->getOps<mlir::func::FuncOp>().begin());
}

/// The options may also bound a size that the model computes, which only an import can name.
Error checkOptions(const Model &model, const ImportOptions &options) {
  const proto::GraphProto &graph = model.getProto().graph();
  TENCAST_CHECK(getOutputs(graph, options).takeError());
  if (!llvm::errorToBool(checkDimNames(graph, options, {})))
    return Error::success();
  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  std::vector<std::string> computed;
  llvm::consumeError(buildModule(context, model, options, &computed).takeError());
  return checkDimNames(graph, options, computed);
}

/// The signature with made-up values for the inputs that decide shapes: zeros, or ones.
Expected<Signature> inferWithValues(const Model &model, ImportOptions options, bool useOnes) {
  Blockers unused;
  TENCAST_TRY(Signature declared, declareInputs(model.getProto().graph(), options, unused));
  return llvm::handleExpected(
      inferSignature(model, options), [&] { return inferWithValues(model, options, useOnes); },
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
bool probeOutputs(const Model &model, ImportOptions options, Signature &signature) {
  for (int64_t size : {1, 4, 256}) {
    for (const Dimension &dim : signature.dims) {
      int64_t value = std::clamp(size, dim.range.min, dim.range.max);
      options.dims[dim.name] = {value, value};
    }
    for (bool useOnes : {false, true}) {
      std::optional<Signature> fixed = expectedToOptional(inferWithValues(model, options, useOnes));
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

Expected<Model> parse(const Source &source, const ImportOptions &options) {
  TENCAST_TRY(Model model, Model::parse(source));
  applyRanks(*model.getMutableProto().mutable_graph(), options);
  return model;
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

Expected<Summary> summarize(const Source &source, const ImportOptions &options) {
  TENCAST_TRY(Model model, parse(source, options));
  const proto::GraphProto &graph = model.getProto().graph();
  if (std::vector<std::string> unranked = findUnranked(graph, options); !unranked.empty())
    return summarizeUnranked(source, options, unranked);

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
  TENCAST_CHECK(checkOptions(model, options));
  if (llvm::errorToBool(blockers.getError()) ||
      !declareOutputs(graph, options, summary.signature)) {
    // Only an import can infer an undeclared type, or list all that blocks the model.
    Expected<Signature> inferred = inferSignature(model, options);
    if (inferred)
      summary.signature = std::move(*inferred);
    else if (inferred.errorIsA<NeedsFixedDims>() && probeOutputs(model, options, summary.signature))
      llvm::consumeError(inferred.takeError());
    else
      return inferred.takeError();
  }
  return summary;
}

Expected<Module> importModel(mlir::MLIRContext &context, const Source &source,
                             const ImportOptions &options) {
  TENCAST_TRY(Model model, parse(source, options));
  return buildModule(context, model, options);
}

} // namespace tencast::onnx
