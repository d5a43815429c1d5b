// The importer's entry points.
#include "import/stablehlo/Importer.h"

#include "import/Blockers.h"
#include "import/Function.h"
#include "import/stablehlo/Declarations.h"
#include "import/stablehlo/Node.h"

#include "mlir/IR/Verifier.h"

namespace tencast::stablehlo {
namespace {

Expected<Program> parseSupported(const Source &source) {
  TENCAST_TRY(Program program, Program::parse(source));
  TENCAST_CHECK(checkSupported(program.getMain()));
  return program;
}

/// Whether the character after `before` is.
bool isEscaped(StringRef before) { return (before.size() - before.rtrim('\\').size()) % 2 == 1; }

/// Leaves out comments and strings, which may hold any text.
std::string keepCode(StringRef text) {
  std::string code;
  while (!text.empty()) {
    StringRef piece = text.take_front(text.find_first_of("\"/"));
    code += piece;
    text = text.drop_front(piece.size());
    if (text.starts_with("//")) {
      text = text.substr(text.find('\n'));
    } else if (text.consume_front("\"")) {
      StringRef rest = text;
      while (!(text = text.substr(text.find('"'))).empty() &&
             isEscaped(rest.drop_back(text.size())))
        text = text.drop_front();
      StringRef string = rest.drop_back(text.size());
      text = text.substr(1);
      // The name of an operation in the generic form is code.
      code += '"';
      code += text.starts_with("(%") || text.starts_with("()") ? string : "";
    } else {
      text = text.substr(1);
    }
  }
  return code;
}

} // namespace

Form findForm(StringRef bytes) {
  bool isBytecode = bytes.starts_with("ML\xefR");
  std::string code = isBytecode ? "" : keepCode(bytes);
  bytes = isBytecode ? bytes : code;
  auto hasAny = [&](std::initializer_list<StringRef> marks) {
    return llvm::any_of(marks, [&](StringRef mark) { return bytes.contains(mark); });
  };
  if (isBytecode)
    return hasAny({"vhlo", "stablehlo"}) && !bytes.contains("!graph.") ? Form::Foreign : Form::None;
  if (hasAny({"!graph.tensor", "!program.buffer", "llvm.func", "mlir_reproducer"}) ||
      !bytes.contains("tensor<"))
    return Form::None;
  return hasAny({"= stablehlo.", "= chlo.", "= sdy.", "\"vhlo."}) ? Form::Foreign : Form::Generic;
}

Expected<Summary> summarize(const Source &source, const ImportOptions &options) {
  TENCAST_TRY(Program program, parseSupported(source));
  TENCAST_TRY(Declarations declared, Declarations::read(program, options));
  Summary summary{.signature = std::move(declared.signature)};
  program.getMain().getBody().walk([&](Operation *op) {
    if (op != &op->getBlock()->back())
      ++summary.operators[getKind(op)];
  });
  return summary;
}

Expected<mlir::OwningOpRef<mlir::ModuleOp>>
importModel(mlir::MLIRContext &context, const Source &source, const ImportOptions &options) {
  TENCAST_TRY(Program program, parseSupported(source));
  TENCAST_TRY(Declarations declared, Declarations::read(program, options));
  Function function(context, declared.signature, options);
  Tensors arguments;
  for (const Placeholder &input : declared.inputs)
    arguments.push_back(function.inputs.at(input.name));

  Scope scope(function);
  Expected<Tensors> results = scope.run(program.getMain().front(), arguments);
  if (!results) {
    Blockers blockers;
    blockers.add("the function", results.takeError());
    return blockers.getError();
  }
  for (auto [output, index] : llvm::zip_equal(declared.signature.outputs, declared.keptOutputs))
    function.addOutput(output.name, (*results)[index]);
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

Expected<std::vector<InputType>> readInputTypes(const Source &source, ArrayRef<std::string> names) {
  TENCAST_TRY(Program program, parseSupported(source));
  TENCAST_TRY(Declarations declared, Declarations::read(program, {}));
  llvm::StringMap<mlir::ShapedType> missing = findMissingConstants(program);
  std::vector<InputType> types;
  for (const std::string &name : names) {
    if (mlir::ShapedType type = missing.lookup(name)) {
      TENCAST_TRY(ElementType element, readElementType(type));
      types.push_back({element, Ints(type.getShape())});
      continue;
    }
    auto input = std::ranges::find(declared.inputs, name, &Placeholder::name);
    if (input == declared.inputs.end()) // For the message.
      return Declarations::read(program, {.shapes = {{name, {}}}}).takeError();
    auto getExtent = [](const Expr &extent) { return extent.asConstant().value_or(-1); };
    types.push_back({input->type, llvm::to_vector(llvm::map_range(input->shape, getExtent))});
  }
  return types;
}

} // namespace tencast::stablehlo
