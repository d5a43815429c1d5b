// The pipeline, top to bottom, with the reason for each pass's place.
#include "driver/Pipeline.h"

#include "backends/Backends.h"
#include "driver/EmitObjectPass.h"
#include "driver/ImportPass.h"
#include "passes/KeepState.h"
#include "passes/LowerPrecision.h"
#include "passes/LowerUpdates.h"
#include "passes/Passes.h"
#include "passes/fixed/UseFixedPoint.h"
#include "program/Passes.h"
#include "program/Program.h"

#include "mlir/Pass/PassManager.h"

namespace tencast::driver {

Pipeline buildPipeline(const Backend &backend, const Options &options, StringRef prefix,
                       bool announcesCalls, bool keepsState) {
  // `import` and `lower-precision` have run. They decide what the model means, so every pass below
  // can be checked against their result.
  Pipeline pipeline;
  PassList &graph = pipeline.graph;
  // The importer writes an op for every reshape and transpose. Later passes see them inlined.
  graph.add(passes::createSimplifyPass());
  // Early, so that a weight that is made by updates is a constant to the passes below.
  graph.add(passes::createLowerUpdatesPass(backend.runsOnHost()));
  // Needs each weight one view away from its product.
  graph.add(passes::createFlushDenormalWeightsPass());
  // Needs a lookup's bounds as single views of its offsets.
  graph.add(passes::createShortenInputsPass());
  // Needs each dequantisation still apart from its neighbours.
  backend.addArithmeticPasses(graph);
  // Needs each softmax still along the last axis.
  graph.add(passes::createFindAttentionPass());
  // Before fusion, which then finds its elementwise chains in one layout.
  graph.add(passes::createChooseLayoutsPass());
  // After the layouts, which the results of a new loop then keep.
  backend.addAlgorithmPasses(graph);
  graph.add(passes::createSimplifyPass());
  // Before fusion too, so that all the work on one weight becomes one pass over it.
  graph.addAs("schedule", backend.createSchedulePass());
  // Shares the packed copies of a weight that is used twice.
  graph.add(passes::createSimplifyPass());
  graph.addAs("fuse", backend.createFusePass());
  // Needs each layer with its epilogue, and still free to write wherever it likes.
  backend.addStagePasses(graph);
  // So late that no rewrite can part a cache from the concatenation that extends it.
  graph.add(passes::createKeepStatePass(), keepsState);
  // Needs to know which kernel writes each output.
  graph.add(passes::createInsertCopiesPass());

  pipeline.bufferize.add(program::createBufferizePass(prefix));

  // Needs the buffers' strides. The four after it rely on what it declares.
  pipeline.plan.add(backend.createScheduleKernelsPass());
  // While the calls are in the order of `insert-copies`, in which an old value is read first.
  pipeline.plan.add(program::createRemoveCopiesPass(), options.reusesMemory);
  // The order decides which call is the last to need a buffer, and may overwrite it.
  pipeline.plan.add(program::createOrderKernelsPass());
  pipeline.plan.add(program::createWorkInPlacePass(), options.reusesMemory);
  pipeline.plan.add(program::createPlanMemoryPass(options.reusesMemory));

  backend.addCodePasses(pipeline.code, announcesCalls);
  return pipeline;
}

mlir::OpPassManager &nestPipeline(Pipeline pipeline, mlir::OpPassManager &passes) {
  auto moveInto = [](mlir::OpPassManager &target, PassList &list) {
    target.setNesting(mlir::OpPassManager::Nesting::Implicit);
    for (PassList::Item &item : list.items)
      if (item.pass)
        target.addPass(std::move(item.pass));
  };
  moveInto(passes.nest<mlir::func::FuncOp>(), pipeline.graph);
  moveInto(passes, pipeline.bufferize);
  mlir::OpPassManager &programs = passes.nest<mlir::ModuleOp>();
  moveInto(programs, pipeline.plan);
  moveInto(programs, pipeline.code);
  return programs;
}

void registerDialects(mlir::DialectRegistry &registry) {
  registry.insert<graph::GraphDialect, program::ProgramDialect, mlir::func::FuncDialect,
                  arith::ArithDialect, math::MathDialect>();
  native::registerDialects(registry);
  registerBackendDialects(registry);
}

static Pipeline buildDefault(const std::string &device = "cpu") {
  return buildPipeline(*createBackend(Target::getHost(), {.device = device}), {}, "model",
                       /*announcesCalls=*/false, /*keepsState=*/false);
}

/// Each pass of the pipelines for this machine, with its options there as the defaults.
static bool registerEachPass() {
  for (std::string device : {"cpu", "cuda"}) {
    Pipeline all = buildDefault(device);
    for (PassList Pipeline::*stage :
         {&Pipeline::graph, &Pipeline::bufferize, &Pipeline::plan, &Pipeline::code})
      for (size_t index = 0; index < (all.*stage).items.size(); ++index)
        if ((all.*stage).items[index].pass)
          mlir::registerPass(
              [=] { return std::move((buildDefault(device).*stage).items[index].pass); });
  }

  mlir::registerPass([] { return createImportPass(); });
  mlir::registerPass([] { return passes::createLowerPrecisionPass(); });
  mlir::registerPass([] { return passes::createKeepStatePass(); });
  mlir::registerPass([] { return passes::createUseFixedPointPass(); });
  mlir::registerPass([] { return createEmitObjectPass(Target::getHost()); });
  mlir::PassPipelineRegistration<>("graph-to-program", "Every pass before emit-kernels",
                                   [](mlir::OpPassManager &passes) {
                                     Pipeline pipeline = buildDefault();
                                     pipeline.code = {};
                                     nestPipeline(std::move(pipeline), passes);
                                   });
  return true;
}

void registerPasses() { [[maybe_unused]] static const bool isDone = registerEachPass(); }

} // namespace tencast::driver
