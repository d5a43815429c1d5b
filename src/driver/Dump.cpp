// Parses dumps, and checks that they hold all that a compilation needs.
#include "driver/Dump.h"

#include "graph/Control.h"
#include "graph/Substitute.h"
#include "program/Passes.h"
#include "program/Program.h"

#include "mlir/IR/AsmState.h"
#include "mlir/Parser/Parser.h"
#include "llvm/ADT/SetVector.h"

namespace tencast::driver {
namespace {

using mlir::func::FuncOp;

Error checkPorts(FuncOp function) {
  mlir::FunctionType type = function.getFunctionType();
  if (!llvm::all_of(llvm::concat<const Type>(type.getInputs(), type.getResults()),
                    llvm::IsaPred<graph::TensorType>))
    return makeError("@main must take and give only tensors");
  for (Type input : type.getInputs())
    for (const Expr &extent : cast<graph::TensorType>(input).getShape())
      if (!extent.isConstant() && !(extent.asAtom() && extent.asAtom()->kind == Atom::Symbol))
        return makeError("an input's extent must be a number or a dimension, not {0}", extent);
  return Error::success();
}

Error checkIsWhole(mlir::ModuleOp module, bool isReproducer) {
  if (auto main = module.lookupSymbol<FuncOp>("main"); main && main.getBody().hasOneBlock())
    return checkPorts(main);
  auto hasEntry = [&](StringRef name) {
    auto program = module.lookupSymbol<mlir::ModuleOp>(name);
    return program && !program.getOps<program::EntryOp>().empty();
  };
  mlir::OwningOpRef<FuncOp> declaration = graph::getErasedDeclaration(module);
  if (declaration && hasEntry(program::modelModule) && hasEntry(program::weightsModule))
    return checkPorts(*declaration);
  if (isReproducer)
    return makeError("this reproducer holds only part of a model: it replays, but gives no bundle");
  return makeError("this IR is not a whole model, with a function @main or both of its programs; "
                   "print it with --mlir-print-ir-module-scope");
}

Error applyDims(FuncOp function, const std::map<std::string, Interval> &wanted) {
  std::vector<Dimension> dims = graph::getSignature(function).dims;
  size_t inputCount = dims.size();
  for (Operation *op : graph::getAllOps(function.front()))
    for (const Expr &dim : graph::getDefinedDims(op))
      dims.push_back({dim.asAtom()->name, dim.getRange()});

  llvm::StringMap<Expr> replacements;
  for (auto [name, range] : wanted) {
    auto dim = std::ranges::find(dims, name, &Dimension::name);
    if (dim == dims.end())
      return makeError("the IR has no free dimension '{0}'; it has {1}", name, listNames(dims));
    bool isComputed = size_t(dim - dims.begin()) >= inputCount;
    if (isComputed)
      range = {dim->range.min, std::clamp(range.max, dim->range.min, dim->range.max)};
    TENCAST_CHECK(checkRange(*dim, range.min));
    TENCAST_CHECK(checkRange(*dim, range.max));
    replacements[name] =
        range.min == range.max && !isComputed ? Expr(range.min) : Expr::symbol(name, range);
  }
  graph::substituteDims(function, [&](const Atom &dim) {
    auto found = replacements.find(dim.name);
    return found == replacements.end() ? std::nullopt : std::optional(found->second);
  });
  return Error::success();
}

class DumpFrontend final : public importer::Frontend {
public:
  StringRef getName() const override { return "Tencast IR"; }
  importer::OperatorFamilies listOperators() const override { return {}; }
  bool recognizes(const Source &source) const override { return source.looksLikeMlir(); }
  bool readsDumps() const override { return true; }

  Expected<importer::Summary> summarize(const Source &source,
                                        const ImportOptions &importOptions) const override {
    CompilerContext context;
    TENCAST_TRY(Module module, importModel(context, source, importOptions));
    llvm::SetVector<StringRef> files;
    module->walk([&](graph::WeightOp weight) {
      if (std::optional<StringRef> file = weight.getFile())
        files.insert(*file);
    });
    return importer::Summary{.signature = getSignature(*module),
                             .externalFiles = {files.begin(), files.end()}};
  }

  Expected<std::vector<importer::InputType>> readInputTypes(const Source &,
                                                            ArrayRef<std::string>) const override {
    return makeError("a dump's constants were set when it was imported");
  }

  Expected<Module> importModel(mlir::MLIRContext &context, const Source &source,
                               const ImportOptions &importOptions) const override {
    if (!importOptions.inputShapes.empty() || !importOptions.constants.empty() ||
        !importOptions.outputs.empty())
      return makeError("a dump's shapes, constants and outputs were set when it was imported");
    if (importOptions.precision.isLowered() || importOptions.precision.probe != Precision::None ||
        !importOptions.precision.floatNodes.empty())
      return makeError("a dump's precision was set when it was imported");
    TENCAST_TRY(Dump dump, parseDump(context, source));
    TENCAST_CHECK(checkIsWhole(*dump.module, /*isReproducer=*/!dump.pipeline.empty()));
    if (auto main = dump.module->lookupSymbol<FuncOp>("main")) {
      if (!importOptions.dims.empty())
        TENCAST_CHECK(applyDims(main, importOptions.dims));
    } else if (!importOptions.dims.empty()) {
      return makeError("a program's dimensions were set before `bufferize`; use an earlier dump");
    }
    return std::move(dump.module);
  }

  /// It has no nodes but those that its locations name.
  Expected<std::optional<importer::NodeNames>> readNodeNames(const Source &) const override {
    return importer::NodeNames();
  }
};

} // namespace

Expected<Dump> parseDump(mlir::MLIRContext &context, const Source &source) {
  StringRef text = source.buffer->getBuffer();
  text.consume_front(byteOrderMark);
  if (size_t count = text.count("// -----// IR Dump "); count > 1)
    return makeError("the file holds {0} dumps; keep one, or give each a file of its own with "
                     "--mlir-print-ir-tree-dir",
                     count);
  Dump dump;
  mlir::ParserConfig config(&context);
  config.attachResourceParser(reproducerResource, [&](mlir::AsmParsedResourceEntry &entry) {
    if (entry.getKey() == "pipeline")
      dump.pipeline = entry.parseAsString().value_or("");
    return mlir::success();
  });
  std::string problem;
  mlir::ScopedDiagnosticHandler handler(&context, [&](mlir::Diagnostic &diagnostic) {
    if (diagnostic.getSeverity() == mlir::DiagnosticSeverity::Error && problem.empty())
      problem = formatDiagnostic(diagnostic);
  });
  // The lexer reads one byte past the end.
  dump.module = mlir::parseSourceString<mlir::ModuleOp>(text.str(), config, source.path);
  if (!dump.module)
    return llvm::createStringError(problem);
  return dump;
}

const importer::Frontend &getDumpFrontend() {
  static const DumpFrontend frontend;
  return frontend;
}

Expected<Source> toDump(const Source &source, const ImportOptions &importOptions) {
  CompilerContext context;
  TENCAST_TRY(Module module, source.frontend->importModel(context, source, importOptions));
  std::string text;
  llvm::raw_string_ostream stream(text);
  module->print(stream, mlir::OpPrintingFlags().enableDebugInfo());
  return Source{.buffer = llvm::MemoryBuffer::getMemBufferCopy(text),
                .path = source.path,
                .frontend = &getDumpFrontend()};
}

Signature getSignature(mlir::ModuleOp module) {
  auto main = module.lookupSymbol<FuncOp>("main");
  return graph::getSignature(main ? main : *graph::getErasedDeclaration(module));
}

} // namespace tencast::driver
