// StableHLO as a front end.
#include "import/stablehlo/Importer.h"

#include "import/Blockers.h"
#include "import/Function.h"
#include "import/stablehlo/DeadCode.h"
#include "import/stablehlo/Declarations.h"
#include "import/stablehlo/Effects.h"
#include "import/stablehlo/GenericForm.h"
#include "import/stablehlo/Node.h"
#include "support/ComplexTypes.h"
#include "support/Job.h"

#include "mlir/IR/Verifier.h"

namespace tencast::stablehlo {
namespace {

Expected<Program> parseSupported(const Source &source) {
  TENCAST_TRY(Program program, Program::parse(source));
  removeDeadCode(program.getMain(), llvm::to_vector(program.getNamedSizes().keys()));
  TENCAST_CHECK(checkSupported(program.getMain()));
  isolateFailures(program.getMain());
  return program;
}

class StableHloFrontend final : public Frontend {
public:
  StringRef getName() const override { return "StableHLO"; }
  OperatorFamilies listOperators() const override { return listOperations(); }

  bool recognizes(const Source &source) const override {
    return source.looksLikeMlir() && findForm(source.buffer->getBuffer()) != Form::None;
  }

  Expected<std::unique_ptr<llvm::MemoryBuffer>> convert(const Source &source) const override {
    if (findForm(source.buffer->getBuffer()) != Form::Foreign)
      return nullptr;
    return runJob<std::unique_ptr<llvm::MemoryBuffer>>(
        [buffer = source.buffer] { return convertToGenericForm(buffer->getBuffer()); });
  }

  Expected<Summary> summarize(const Source &source, const ImportOptions &options) const override;
  /// A name may also be that of a constant whose resource the text leaves out.
  Expected<std::vector<InputType>> readInputTypes(const Source &source,
                                                  ArrayRef<std::string> names) const override;
  Expected<mlir::OwningOpRef<mlir::ModuleOp>>
  importModel(mlir::MLIRContext &context, const Source &source,
              const ImportOptions &options) const override;
};

Expected<Summary> StableHloFrontend::summarize(const Source &source,
                                               const ImportOptions &options) const {
  TENCAST_TRY(Program program, parseSupported(source));
  TENCAST_TRY(DeclaredPorts declared, declarePorts(program, options));
  Summary summary{.signature = std::move(declared.signature)};
  if (hasComplexPorts(&declared.forms))
    summary.forms = std::make_shared<PortForms>(std::move(declared.forms));
  program.getMain().getBody().walk([&](Operation *op) {
    if (op != &op->getBlock()->back())
      ++summary.operators[getKind(op)];
  });
  return summary;
}

Expected<mlir::OwningOpRef<mlir::ModuleOp>>
StableHloFrontend::importModel(mlir::MLIRContext &context, const Source &source,
                               const ImportOptions &options) const {
  TENCAST_TRY(Program program, parseSupported(source));
  TENCAST_TRY(DeclaredPorts declared, declarePorts(program, options));
  Function function(context, declared.signature, options);
  Tensors arguments;
  TensorBuilder edge(function.context, "port", "");
  for (auto [input, type] :
       llvm::zip_equal(declared.inputs, getLeaves(program.getMain().getArgumentTypes()))) {
    Tensor given = function.inputs.at(input.name);
    function.builder.setLoc(given.value.getLoc());
    llvm::append_range(arguments,
                       isComplex(type) ? deinterleave(edge, given).getParts() : Tensors{given});
  }

  Scope scope(function);
  Expected<Tensors> results = scope.run(program.getMain().front(), arguments);
  if (!results) {
    Blockers blockers;
    blockers.add("the function", results.takeError());
    return blockers.getError();
  }
  ComplexTensors outputs = joinParts(*results, program.getMain().getResultTypes());
  for (auto [output, index] : llvm::zip_equal(declared.signature.outputs, declared.keptOutputs)) {
    const ComplexTensor &result = outputs[index];
    function.builder.setLoc(result.real.value.getLoc());
    function.addOutput(output.name, result.isComplex() ? interleave(edge, result) : result.real);
  }
  mlir::OwningOpRef<mlir::ModuleOp> module = function.finish();

  std::string problem;
  mlir::ScopedDiagnosticHandler handler(&context, [&](mlir::Diagnostic &diagnostic) {
    std::vector<std::string> nodes = graph::getSourceNodes(diagnostic.getLocation());
    problem = (nodes.empty() ? "" : "at '" + nodes.front() + "', ") + diagnostic.str();
  });
  if (failed(mlir::verify(*module)))
    return expect(false, problem);
  return module;
}

Expected<std::vector<InputType>>
StableHloFrontend::readInputTypes(const Source &source, ArrayRef<std::string> names) const {
  TENCAST_TRY(Program program, parseSupported(source));
  TENCAST_TRY(DeclaredPorts declared, declarePorts(program, {}));
  llvm::StringMap<mlir::ShapedType> missing = findMissingConstants(program);
  std::vector<InputType> types;
  for (const std::string &name : names) {
    if (mlir::ShapedType type = missing.lookup(name)) {
      TENCAST_TRY(ElementType element, readElementType(type));
      types.push_back({element, Ints(type.getShape()), isComplex(type)});
      if (isComplex(type))
        types.back().shape->push_back(2);
      continue;
    }
    TENCAST_TRY(types.emplace_back(), declared.getInputType(name));
    types.back().isComplex = isComplexPort(&declared.forms, /*isInput=*/true, name);
  }
  return types;
}

} // namespace

const Frontend &getFrontend() {
  static const StableHloFrontend frontend;
  return frontend;
}

} // namespace tencast::stablehlo
