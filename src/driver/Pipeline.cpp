// The pipeline, top to bottom.
#include "driver/Pipeline.h"

#include "backends/cpu/EmitKernels.h"
#include "bundle/Names.h"
#include "codegen/math/ExpandMath.h"
#include "driver/CompilerContext.h"
#include "driver/Dump.h"
#include "driver/EmitObjectPass.h"
#include "driver/ImportPass.h"
#include "driver/Policies.h"
#include "driver/Resume.h"
#include "driver/Symbols.h"
#include "driver/Weights.h"
#include "expr/SizeEstimator.h"
#include "graph/Contraction.h"
#include "graph/Control.h"
#include "graph/Sources.h"
#include "interpreter/Interpreter.h"
#include "object/EmitObject.h"
#include "passes/Passes.h"
#include "program/Passes.h"
#include "program/ShareConstants.h"
#include "support/MappedFiles.h"
#include "support/SideTask.h"

#include "mlir/Pass/PassManager.h"
#include "llvm/ADT/ScopeExit.h"

namespace tencast::driver {
namespace {

PassList getGraphPasses(const Target &target, bool usesWinograd) {
  PassList graph;
  // The importer writes an op for every reshape and transpose. Later passes see them inlined.
  graph.add(passes::createSimplifyPass());
  // Needs a lookup's bounds as single views of its offsets.
  graph.add(passes::createShortenInputsPass());
  // Needs each dequantisation still apart from its neighbours.
  graph.add(passes::createUseIntegersPass(target));
  // Needs each softmax still along the last axis.
  graph.add(passes::createFindAttentionPass());
  // Before fusion, which then finds its elementwise chains in one layout.
  graph.add(passes::createChooseLayoutsPass());
  // A loop's results keep their layouts, and algorithms are then chosen for one item.
  graph.add(passes::createSplitBatchPass());
  if (usesWinograd)
    graph.add(passes::createUseWinogradPass(target));
  graph.add(passes::createSimplifyPass());
  // Before fusion too, so that all the work on one weight becomes one pass over it.
  graph.add(passes::createSchedulePass(target));
  // Shares the packed copies of a weight that is used twice.
  graph.add(passes::createSimplifyPass());
  graph.add(passes::createFusePass());
  graph.add(passes::createInsertCopiesPass());
  return graph;
}

/// For each of the two modules that `bufferize` leaves.
PassList getProgramPasses(bool reusesMemory) {
  PassList program;
  // The order decides which call is the last to need a buffer, and may overwrite it.
  program.add(program::createOrderKernelsPass());
  if (reusesMemory)
    program.add(program::createWorkInPlacePass());
  program.add(program::createPlanMemoryPass(reusesMemory));
  return program;
}

PassList getCodePasses(const Target &target, bool announcesCalls) {
  PassList code;
  code.add(codegen::createEmitKernelsPass(target, announcesCalls));
  code.add(codegen::createExpandMathPass(target));
  code.add(native::createLowerToLLVMPass());
  return code;
}

void addTo(mlir::OpPassManager &passes, PassList list) {
  passes.setNesting(mlir::OpPassManager::Nesting::Implicit);
  for (PassList::Item &item : list.items)
    passes.addPass(std::move(item.pass));
}

mlir::func::FuncOp getMain(mlir::ModuleOp module) {
  return module.lookupSymbol<mlir::func::FuncOp>("main");
}

program::EntryOp getEntry(mlir::ModuleOp module) {
  return *module.getOps<program::EntryOp>().begin();
}

/// Roughly how many sums a function's contractions make.
double estimateWork(mlir::func::FuncOp function) {
  SizeEstimator likely(graph::getSignature(function));
  double work = 0;
  for (Operation *op : graph::getAllOps(function.front()))
    if (graph::isContraction(op))
      work += double(likely(graph::getTensorType(op->getResult(0)).getElementCount()));
  return work;
}

Error checkUnchanged(ArrayRef<EntryPoint> points) {
  for (const EntryPoint &point : points)
    if (point.source.files)
      TENCAST_CHECK(point.source.files->checkUnchanged());
  return Error::success();
}

/// A result that comes from a file that was written meanwhile is void, even if it is a failure.
template <typename T>
Expected<T> unlessChanged(ArrayRef<EntryPoint> points, Expected<T> result) {
  Error changed = checkUnchanged(points);
  if (!changed)
    return result;
  llvm::consumeError(result.takeError());
  return changed;
}

/// Compiles each entry point for each CPU, into one module of LLVM's and one constants region.
class Compiler {
public:
  Compiler(CompilerContext &context, ArrayRef<EntryPoint> points, const CompileOptions &options)
      : context(context), points(points), options(options), symbols{.name = options.name} {}

  Expected<bundle::Parts> run() {
    announce("importing");
    for (const EntryPoint &point : points)
      TENCAST_CHECK(explain(point, import(point)));
    TENCAST_TRY(std::vector<int64_t> states, bundle::assignSlots(signatures, aliases));
    for (auto [point, module, signature] : llvm::zip(points, modules, signatures))
      if (point.source.isDump())
        TENCAST_CHECK(explain(point, checkResumable(*module, signature, points.size(), options)));
    addEntries();

    TENCAST_TRY(native::Module code, native::Module::create(options.targets.back()));
    TENCAST_CHECK(usePolicy(options, options.targets.back(), code));
    SymbolCollector collector(symbols);
    // The entry point that works hardest chooses how the weights that it shares are packed.
    auto order = llvm::to_vector(llvm::seq(points.size()));
    std::ranges::sort(order, {}, [&](size_t point) { return std::pair(-works[point], point); });
    for (size_t variant = 0; variant < options.targets.size(); ++variant) {
      packings.clear();
      for (size_t point : order) {
        bool isLast = variant + 1 == options.targets.size();
        Module module = isLast ? std::move(modules[point]) : Module(modules[point]->clone());
        bundle::Entry &entry = symbols.entries[point * options.targets.size() + variant];
        TENCAST_CHECK(explain(points[point], compileEntry(*module, entry, collector, code)));
      }
    }
    collector.finish(states);
    code.wrapEmission([observers = context.observers](llvm::function_ref<Error()> work) {
      return runStep(observers, "emit-object", Outcome::InternalError, work);
    });
    auto writeConstants = [writers = std::move(writers), points = points.vec(),
                           watcher = options.weightsWatcher](char *region) -> Error {
      bool needsThreads = !watcher && llvm::any_of(writers, std::mem_fn(&WeightsWriter::needsCode));
      ThreadPool threads(needsThreads ? 0 : 1);
      for (const WeightsWriter &writer : writers)
        TENCAST_CHECK(writer(region, watcher ? *watcher : threads));
      return checkUnchanged(points);
    };
    return bundle::Parts{std::move(symbols), std::move(code), std::move(writeConstants)};
  }

private:
  void announce(StringRef stage) const {
    if (options.progress)
      options.progress(stage);
  }

  Error explain(const EntryPoint &point, Error error) const {
    return points.size() == 1 ? std::move(error)
                              : withContext("entry point '" + point.name + "'", std::move(error));
  }

  Error import(const EntryPoint &point) {
    TENCAST_TRY(importer::Summary summary,
                point.source.frontend->summarize(point.source, point.shapes));
    TENCAST_TRY(modules.emplace_back(), driver::import(context, point.source, point.shapes));
    operators.push_back(std::move(summary.operators));
    signatures.push_back(getSignature(*modules.back()));
    if (point.source.isDump())
      takeAliases(signatures.back(), aliases);
    mlir::func::FuncOp main = getMain(*modules.back());
    works.push_back(main ? estimateWork(main) : 0);
    return Error::success();
  }

  void addEntries() {
    for (auto [point, module, signature, counts] :
         llvm::zip(points, modules, signatures, operators)) {
      if (mlir::func::FuncOp main = getMain(*module))
        graph::setSignature(main, signature);
      for (const Target &target : options.targets) {
        bundle::Entry entry{
            .name = point.name, .target = target, .signature = signature, .operators = counts};
        entry.prefix = symbols.getPrefix(entry);
        if (options.targets.size() > 1)
          entry.prefix += "_" + bundle::getNamePiece(target.cpu);
        symbols.entries.push_back(std::move(entry));
      }
    }
  }

  /// Up to planned memory.
  Error optimize(mlir::ModuleOp module, bundle::Entry &entry) {
    if (mlir::func::FuncOp main = getMain(module)) {
      if (points.size() > 1)
        graph::setPackings(main, packings);
      announcePipeline(main, entry);
      TENCAST_CHECK(context.run(
          module, getRemaining(main, getGraphPasses(entry.target, options.usesWinograd)),
          /*verify=*/true));
      packings = graph::getPackings(main);
      entry.signature = graph::getSignature(main);
      PassList bufferize;
      bufferize.add(program::createBufferizePass(entry.prefix));
      TENCAST_CHECK(context.run(module, std::move(bufferize), /*verify=*/true));
    }
    for (StringRef name : {program::modelModule, program::weightsModule}) {
      auto program = module.lookupSymbol<mlir::ModuleOp>(name);
      TENCAST_CHECK(context.run(program,
                                getRemaining(program, getProgramPasses(options.reusesMemory)),
                                /*verify=*/true));
    }
    for (Observer *observer : context.observers)
      observer->afterPlanning(module);
    return Error::success();
  }

  void announcePipeline(mlir::func::FuncOp main, const bundle::Entry &entry) {
    if (context.observers.empty())
      return;
    mlir::OpPassManager passes(mlir::ModuleOp::getOperationName());
    addTo(passes.nest<mlir::func::FuncOp>(),
          getRemaining(main, getGraphPasses(entry.target, options.usesWinograd)));
    passes.addPass(program::createBufferizePass(entry.prefix));
    mlir::OpPassManager &programs = passes.nest<mlir::ModuleOp>();
    addTo(programs, getProgramPasses(options.reusesMemory));
    addTo(programs, getCodePasses(entry.target, options.weightsWatcher));
    programs.addPass(createEmitObjectPass(entry.target, options));
    for (Observer *observer : context.observers)
      observer->startPipeline(formatPipeline(passes));
  }

  Error compileEntry(mlir::ModuleOp module, bundle::Entry &entry, SymbolCollector &collector,
                     native::Module &code) {
    announce("optimising");
    rename(module, entry.prefix);
    TENCAST_CHECK(optimize(module, entry));

    auto model = module.lookupSymbol<mlir::ModuleOp>(program::modelModule);
    auto weights = module.lookupSymbol<mlir::ModuleOp>(program::weightsModule);
    symbols.constantsSize = int64_t(getEntry(model).getConstantsSize());
    if (symbols.entries.size() > 1) {
      TENCAST_CHECK(constants.add(getEntry(model), getEntry(weights)));
      symbols.constantsSize = constants.getSize();
      markConstantsShared(module);
    }
    collector.add(getEntry(model), entry);
    TENCAST_TRY(WeightsWriter writer, WeightsWriter::create(getEntry(weights)));

    announce("generating code");
    native::Object weightsObject;
    SideTask weightsCompiler;
    if (writer.needsCode()) {
      // The weights' bits must not depend on whether this machine has FMA, or on its vectors.
      Target host = Target::getHost().getBaseline();
      TENCAST_CHECK(generate(weights, host, [&](mlir::ModuleOp lowered) -> Error {
        TENCAST_TRY(native::Module own, native::Module::create(host));
        TENCAST_CHECK(own.add(lowered, host));
        // Observers follow one step at a time.
        return weightsCompiler.start(context.observers.empty(),
                                     [&weightsObject, own = std::move(own)]() mutable {
                                       return object::emit(std::move(own)).moveInto(weightsObject);
                                     });
      }));
    }
    TENCAST_CHECK(generate(model, entry.target, [&](mlir::ModuleOp lowered) {
      return code.add(lowered, entry.target);
    }));
    TENCAST_CHECK(weightsCompiler.wait());
    if (writer.needsCode())
      TENCAST_CHECK(writer.loadCode(weightsObject.bytes));
    writers.push_back(std::move(writer));
    return Error::success();
  }

  /// Lowers a program to the LLVM dialect, and hands it to `compile`.
  Error generate(mlir::ModuleOp program, const Target &target,
                 llvm::function_ref<Error(mlir::ModuleOp)> compile) {
    TENCAST_TRY(mlir::ModuleOp code, getCodeModule(program, target));
    llvm::scope_exit erase([&] { code.erase(); });
    // LLVM verifies the result.
    TENCAST_CHECK(context.run(code,
                              getRemaining(code, getCodePasses(target, options.weightsWatcher)),
                              /*verify=*/false));
    // No policy allocates the registers of the code that computes the weights.
    std::unique_ptr<mlir::Pass> replay = program.getSymName() == program::modelModule
                                             ? createEmitObjectPass(target, options)
                                             : createEmitObjectPass(target);
    for (Observer *observer : context.observers)
      observer->foreseeStep(replay.get(), code);
    return runStep(context.observers, replay->getArgument(), Outcome::InternalError,
                   [&] { return compile(code); });
  }

  CompilerContext &context;
  ArrayRef<EntryPoint> points;
  const CompileOptions &options;
  std::vector<Alias> aliases = options.aliases;
  // For each entry point.
  std::vector<Module> modules;
  std::vector<Signature> signatures;
  std::vector<std::map<std::string, int64_t>> operators;
  std::vector<double> works;

  bundle::SymbolTable symbols;
  graph::Packings packings;
  program::ConstantPool constants;
  std::vector<WeightsWriter> writers;
};

} // namespace

Expected<bundle::Parts> compile(ArrayRef<EntryPoint> points, const CompileOptions &options) {
  CompilerContext context(options.observers);
  return compile(context, points, options);
}

Expected<bundle::Parts> compile(CompilerContext &context, ArrayRef<EntryPoint> points,
                                const CompileOptions &options) {
  return unlessChanged(points, Compiler(context, points, options).run());
}

Error checkImport(const Source &source, const ImportOptions &shapes) {
  CompilerContext context;
  return llvm::handleErrors(import(context, source, shapes).takeError(),
                            [](const importer::NeedsFixedDims &) {});
}

Expected<std::vector<HostTensor>> interpret(const Source &source, const ImportOptions &shapes,
                                            ArrayRef<HostTensor> inputs) {
  CompilerContext context;
  TENCAST_TRY(Module module, import(context, source, shapes));
  return unlessChanged(EntryPoint{source}, interpreter::run(getMain(*module), inputs));
}

void registerDialects(mlir::DialectRegistry &registry) {
  registry.insert<graph::GraphDialect, program::ProgramDialect, mlir::func::FuncDialect,
                  arith::ArithDialect, math::MathDialect>();
  native::registerDialects(registry);
}

static bool registerEachPass() {
  auto forHost = [](std::unique_ptr<mlir::Pass> (*create)(const Target &)) {
    return [create] { return create(Target::getHost()); };
  };
  mlir::registerPass([] { return createImportPass(); });
  mlir::registerPass(passes::createSimplifyPass);
  mlir::registerPass(passes::createShortenInputsPass);
  mlir::registerPass(forHost(passes::createUseIntegersPass));
  mlir::registerPass(passes::createFindAttentionPass);
  mlir::registerPass(passes::createChooseLayoutsPass);
  mlir::registerPass(passes::createSplitBatchPass);
  mlir::registerPass(forHost(passes::createUseWinogradPass));
  mlir::registerPass(forHost(passes::createSchedulePass));
  mlir::registerPass(passes::createFusePass);
  mlir::registerPass(passes::createInsertCopiesPass);
  mlir::registerPass([] { return program::createBufferizePass("model"); });
  mlir::registerPass(program::createOrderKernelsPass);
  mlir::registerPass(program::createWorkInPlacePass);
  mlir::registerPass([] { return program::createPlanMemoryPass(); });
  mlir::registerPass([] { return codegen::createEmitKernelsPass(Target::getHost()); });
  mlir::registerPass([] { return codegen::createExpandMathPass(); });
  mlir::registerPass(native::createLowerToLLVMPass);
  mlir::registerPass([] { return createEmitObjectPass(Target::getHost()); });
  mlir::PassPipelineRegistration<>(
      "graph-to-program", "Every pass before emit-kernels", [](mlir::OpPassManager &passes) {
        addTo(passes.nest<mlir::func::FuncOp>(),
              getGraphPasses(Target::getHost(), /*usesWinograd=*/true));
        passes.addPass(program::createBufferizePass("model"));
        addTo(passes.nest<mlir::ModuleOp>(), getProgramPasses(/*reusesMemory=*/true));
      });
  return true;
}

void registerPasses() { [[maybe_unused]] static const bool isDone = registerEachPass(); }

} // namespace tencast::driver
