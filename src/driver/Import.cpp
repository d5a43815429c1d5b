// Runs a source's front end, as a step that observers can follow and replay, and `lower-precision`.
#include "driver/Import.h"

#include "driver/CompilerContext.h"
#include "driver/ImportPass.h"
#include "driver/Profiles.h"
#include "passes/LowerPrecision.h"

namespace tencast::driver {
namespace {

Expected<Module> runFrontend(CompilerContext &context, const Source &source,
                             const ImportOptions &importOptions) {
  if (source.isDump())
    return source.frontend->importModel(context, source, importOptions);
  Module module = mlir::ModuleOp::create(mlir::UnknownLoc::get(&context));
  std::unique_ptr<mlir::Pass> replay = createImportPass(source.path, importOptions, source.entry);
  if (importOptions.constants.empty() && importOptions.ranks.empty())
    for (Observer *observer : context.observers)
      observer->foreseeStep(replay.get(), *module);
  TENCAST_CHECK(runStep(context.observers, replay->getArgument(), Outcome::BadInput, [&] {
    return source.frontend->importModel(context, source, importOptions).moveInto(module);
  }));
  return module;
}

} // namespace

Expected<Module> import(CompilerContext &context, const Source &source,
                        const ImportOptions &importOptions, passes::Lowering *report) {
  TENCAST_TRY(Module module, runFrontend(context, source, importOptions));
  auto main = module->lookupSymbol<mlir::func::FuncOp>("main");
  if (!main)
    return module;
  // A dump from before the pass holds its own request.
  passes::requestPrecision(main, importOptions.precision);
  if (!passes::hasPrecisionRequest(main))
    return module;
  passes::Lowering lowering;
  PassList list;
  // It leaves no mark, because a dump from after it is as free to change as a model is.
  list.addAs("", passes::createLowerPrecisionPass(&lowering));
  TENCAST_CHECK(context.run(*module, std::move(list), /*verify=*/false));
  // A dump no longer knows the nodes that options had dropped.
  if (!source.isDump())
    TENCAST_CHECK(checkUnmatchedLayers(lowering.unmatched, *module, source, importOptions));
  if (report)
    *report = std::move(lowering);
  return module;
}

} // namespace tencast::driver
