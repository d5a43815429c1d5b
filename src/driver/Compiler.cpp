// Takes each entry point through the pipeline, for each CPU.
#include "driver/Compiler.h"

#include "backends/Backends.h"
#include "bundle/Names.h"
#include "driver/CompilerContext.h"
#include "driver/Dump.h"
#include "driver/EmitObjectPass.h"
#include "driver/Pipeline.h"
#include "driver/Policies.h"
#include "driver/Resume.h"
#include "driver/Rings.h"
#include "driver/Symbols.h"
#include "driver/Weights.h"
#include "expr/SizeEstimator.h"
#include "expr/Variables.h"
#include "graph/Contraction.h"
#include "graph/Control.h"
#include "graph/Sources.h"
#include "interpreter/Interpreter.h"
#include "object/EmitObject.h"
#include "object/ObjectFormat.h"
#include "program/Passes.h"
#include "program/ShareConstants.h"
#include "support/MappedFiles.h"
#include "support/SideTask.h"

#include "mlir/Pass/PassManager.h"
#include "llvm/ADT/ScopeExit.h"

namespace tencast::driver {

struct WeightsLayout {
  graph::Packings packings;
  program::ConstantPool pool;
};

namespace {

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
    TENCAST_TRY(symbols.device, resolveDeviceName(options.device));
    TENCAST_CHECK(importAll());
    TENCAST_TRY(const auto &format, object::ObjectFormat::get(options.targets.back().triple));
    // The host's code for a GPU is small, and its parts would share variables.
    bool maySplit = options.maySplitCode && options.device == "cpu" && format.canMerge();
    TENCAST_TRY(native::Module code, native::Module::create(options.targets.back(), maySplit));
    TENCAST_CHECK(usePolicy(options, options.targets.back(), code));
    TENCAST_CHECK(compileAll(&code));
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

  /// Stops once memory is planned.
  Expected<WeightsLayout> layOut(const bundle::SymbolTable &expected) {
    TENCAST_CHECK(importAll());
    TENCAST_CHECK(compileAll(/*code=*/nullptr));
    auto isSame = [](const bundle::Symbol &lhs, const bundle::Symbol &rhs) {
      return lhs.name == rhs.name && lhs.offset == rhs.offset && lhs.shape == rhs.shape;
    };
    if (!llvm::all_of_zip(symbols.constants, expected.constants, isSame))
      return makeError("{0}: the same compilation laid its weights out otherwise", internalError);
    return std::move(layout);
  }

private:
  Error importAll() {
    announce("importing");
    for (const EntryPoint &point : points)
      TENCAST_CHECK(explain(point, import(point)));
    separateVariables();
    TENCAST_TRY(states, bundle::assignSlots(signatures, aliases));
    for (auto [point, module, signature] : llvm::zip(points, modules, signatures))
      if (point.source.isDump())
        TENCAST_CHECK(explain(point, checkResumable(*module, signature, points.size(), options)));
    addEntries();
    if (states.empty() || options.device != "cpu")
      return Error::success();
    return chooseRings(llvm::map_to_vector(modules, [](Module &module) { return *module; }))
        .moveInto(symbols.windows);
  }

  /// The entry points of one file share its variables, but another file's may have the same names.
  void separateVariables() {
    for (auto [point, signature] : llvm::zip_equal(points, signatures)) {
      const EntryPoint *first = llvm::find_if(
          points, [&](const EntryPoint &other) { return other.source.path == point.source.path; });
      for (Placeholder &port : llvm::concat<Placeholder>(signature.inputs, signature.outputs))
        if (first != points.begin() && isVariable(port))
          port.name += "::" + first->name;
    }
  }

  /// With no `code`, it only plans, and records the layout of the weights.
  Error compileAll(native::Module *code) {
    SymbolCollector collector(symbols);
    // The entry point that works hardest chooses how the weights that it shares are packed.
    auto order = llvm::to_vector(llvm::seq(points.size()));
    std::ranges::sort(order, {}, [&](size_t point) { return std::pair(-works[point], point); });
    for (size_t variant = 0; variant < options.targets.size(); ++variant) {
      layout.packings =
          options.borrowedWeights ? options.borrowedWeights->packings : graph::Packings();
      for (size_t point : order) {
        bool isLast = variant + 1 == options.targets.size();
        Module module = isLast ? std::move(modules[point]) : Module(modules[point]->clone());
        bundle::Entry &entry = symbols.entries[point * options.targets.size() + variant];
        TENCAST_CHECK(explain(points[point], compileEntry(*module, entry, collector, code)));
      }
    }
    collector.finish(states);
    return Error::success();
  }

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
                point.source.frontend->summarize(point.source, point.importOptions));
    TENCAST_TRY(modules.emplace_back(), driver::import(context, point.source, point.importOptions));
    summaries.push_back(std::move(summary));
    signatures.push_back(getSignature(*modules.back()));
    if (point.source.isDump())
      takeAliases(signatures.back(), aliases);
    mlir::func::FuncOp main = getMain(*modules.back());
    works.push_back(main ? estimateWork(main) : 0);
    return Error::success();
  }

  void addEntries() {
    for (auto [point, module, signature, summary] :
         llvm::zip(points, modules, signatures, summaries)) {
      if (mlir::func::FuncOp main = getMain(*module))
        graph::setSignature(main, signature);
      for (const Target &target : options.targets) {
        bundle::Entry entry{.name = point.name,
                            .target = target,
                            .signature = signature,
                            .operators = summary.operators,
                            .quantization = summary.quantization,
                            .forms = summary.forms};
        entry.prefix = symbols.getPrefix(entry);
        if (options.targets.size() > 1)
          entry.prefix += "_" + bundle::getNamePiece(target.cpu);
        symbols.entries.push_back(std::move(entry));
      }
    }
  }

  /// One of an entry point's two programs, and who compiles it.
  struct Program {
    StringRef name;
    Target target;
    std::unique_ptr<Backend> backend;
    Pipeline passes; ///< Each stage is taken out when it runs.
  };

  Pipeline getPipeline(const Backend &backend, const bundle::Entry &entry) const {
    return buildPipeline(backend, options, entry.prefix, options.weightsWatcher,
                         options.keepsState);
  }

  /// From `@main` to the two programs.
  Error makePrograms(mlir::ModuleOp module, Program &model, bundle::Entry &entry) {
    mlir::func::FuncOp main = getMain(module);
    if (!context.observers.empty()) {
      Pipeline rest = getPipeline(*model.backend, entry);
      rest.graph = getRemaining(main, std::move(rest.graph));
      mlir::OpPassManager passes(mlir::ModuleOp::getOperationName());
      nestPipeline(std::move(rest), passes).addPass(createEmitObjectPass(entry.target, options));
      for (Observer *observer : context.observers)
        observer->startPipeline(formatPipeline(passes));
    }
    TENCAST_CHECK(
        context.run(module, getRemaining(main, std::move(model.passes.graph)), /*verify=*/true));
    layout.packings = graph::getPackings(main);
    entry.signature = graph::getSignature(main);
    return context.run(module, std::move(model.passes.bufferize), /*verify=*/true);
  }

  Error compileEntry(mlir::ModuleOp module, bundle::Entry &entry, SymbolCollector &collector,
                     native::Module *code) {
    announce("optimising");
    rename(module, entry.prefix);
    // The weights' bits must not depend on whether this machine has FMA, or on its vectors.
    Target host = Target::getHost().getBaseline();
    Program modelProgram{program::modelModule, entry.target, createBackend(entry.target, options)};
    Program weightsProgram{program::weightsModule, host, createHostBackend(host)};
    for (Program *program : {&modelProgram, &weightsProgram})
      program->passes = getPipeline(*program->backend, entry);
    if (mlir::func::FuncOp main = getMain(module)) {
      if (points.size() > 1 || options.borrowedWeights || !code)
        graph::setPackings(main, layout.packings);
      TENCAST_CHECK(makePrograms(module, modelProgram, entry));
    }
    for (Program *program : {&modelProgram, &weightsProgram}) {
      auto inner = module.lookupSymbol<mlir::ModuleOp>(program->name);
      TENCAST_CHECK(context.run(inner, getRemaining(inner, std::move(program->passes.plan)),
                                /*verify=*/true));
    }
    for (Observer *observer : context.observers)
      observer->afterPlanning(module);

    auto model = module.lookupSymbol<mlir::ModuleOp>(program::modelModule);
    auto weights = module.lookupSymbol<mlir::ModuleOp>(program::weightsModule);
    if (options.borrowedWeights)
      TENCAST_CHECK(options.borrowedWeights->pool.lend(getEntry(model), getEntry(weights),
                                                       std::ssize(entry.signature.inputs) +
                                                           std::ssize(entry.signature.outputs)));
    symbols.constantsSize = int64_t(getEntry(model).getConstantsSize());
    if (symbols.entries.size() > 1) {
      TENCAST_CHECK(layout.pool.add(getEntry(model), getEntry(weights)));
      symbols.constantsSize = layout.pool.getSize();
      markConstantsShared(module);
    } else if (!code) {
      TENCAST_CHECK(layout.pool.adopt(getEntry(weights)));
    }
    collector.add(getEntry(model), entry);
    if (!code)
      return Error::success();
    TENCAST_TRY(WeightsWriter writer, WeightsWriter::create(getEntry(weights)));

    announce("generating code");
    native::Object weightsObject;
    SideTask weightsCompiler;
    if (writer.needsCode()) {
      TENCAST_CHECK(generate(weights, weightsProgram, [&](mlir::ModuleOp lowered) -> Error {
        TENCAST_TRY(native::Module own, native::Module::create(host));
        TENCAST_CHECK(weightsProgram.backend->finish(lowered, own));
        // Observers follow one step at a time.
        return weightsCompiler.start(context.observers.empty(),
                                     [&weightsObject, own = std::move(own)]() mutable {
                                       return object::emit(std::move(own)).moveInto(weightsObject);
                                     });
      }));
    }
    TENCAST_CHECK(generate(model, modelProgram, [&](mlir::ModuleOp lowered) {
      return modelProgram.backend->finish(lowered, *code);
    }));
    TENCAST_CHECK(weightsCompiler.wait());
    if (writer.needsCode())
      TENCAST_CHECK(writer.loadCode(weightsObject.bytes));
    writers.push_back(std::move(writer));
    return Error::success();
  }

  /// Lowers a program's module to the LLVM dialect, and hands it to `compile`. Unless there are
  /// observers, that uses the module up.
  Error generate(mlir::ModuleOp module, Program &program,
                 llvm::function_ref<Error(mlir::ModuleOp)> compile) {
    StringRef device = program.name == program::modelModule ? StringRef(symbols.device) : "cpu";
    TENCAST_TRY(mlir::ModuleOp code, getCodeModule(module, program.target, device,
                                                   /*keepsProgram=*/!context.observers.empty()));
    llvm::scope_exit erase([&] { code.erase(); });
    // LLVM verifies the result.
    TENCAST_CHECK(
        context.run(code, getRemaining(code, std::move(program.passes.code)), /*verify=*/false));
    if (context.observers.empty())
      return withContext(internalError, compile(code));
    // No policy allocates the registers of the code that computes the weights.
    std::unique_ptr<mlir::Pass> replay = program.name == program::modelModule
                                             ? createEmitObjectPass(program.target, options)
                                             : createEmitObjectPass(program.target);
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
  std::vector<importer::Summary> summaries;
  std::vector<double> works;

  bundle::SymbolTable symbols;
  std::vector<int64_t> states; ///< Their slots.
  WeightsLayout layout;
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

Expected<std::shared_ptr<const WeightsLayout>> recoverLayout(ArrayRef<EntryPoint> points,
                                                             const CompileOptions &options,
                                                             const bundle::SymbolTable &symbols) {
  CompilerContext context;
  TENCAST_TRY(WeightsLayout layout, Compiler(context, points, options).layOut(symbols));
  return std::make_shared<const WeightsLayout>(std::move(layout));
}

Error checkImport(const Source &source, const ImportOptions &importOptions) {
  CompilerContext context;
  return llvm::handleErrors(import(context, source, importOptions).takeError(),
                            [](const importer::NeedsFixedDims &) {});
}

Expected<std::vector<HostTensor>>
interpret(const Source &source, const ImportOptions &importOptions, ArrayRef<HostTensor> inputs) {
  CompilerContext context;
  TENCAST_TRY(Module module, import(context, source, importOptions));
  return unlessChanged(EntryPoint{source}, interpreter::run(getMain(*module), inputs));
}

} // namespace tencast::driver
