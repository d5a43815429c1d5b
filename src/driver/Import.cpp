// Runs a source's front end as a step that observers can follow and replay.
#include "driver/Import.h"

#include "driver/CompilerContext.h"
#include "driver/ImportPass.h"
#include "driver/Profiles.h"
#include "passes/LowerPrecision.h"

namespace tencast::driver {

Expected<Module> import(CompilerContext &context, const Source &source,
                        const ImportOptions &shapes) {
  if (source.isDump())
    return source.frontend->importModel(context, source, shapes);
  Module module = mlir::ModuleOp::create(mlir::UnknownLoc::get(&context));
  std::unique_ptr<mlir::Pass> replay = createImportPass(source.path, shapes);
  if (shapes.constants.empty() && shapes.ranks.empty() && !shapes.precision.isLowered())
    for (Observer *observer : context.observers)
      observer->foreseeStep(replay.get(), *module);
  TENCAST_CHECK(
      runStep(context.observers, replay->getArgument(), Outcome::BadInput, [&]() -> Error {
        if (Error error = source.frontend->importModel(context, source, shapes).moveInto(module))
          return error;
        TENCAST_TRY(passes::Lowering lowering,
                    passes::lowerPrecision(module->lookupSymbol<mlir::func::FuncOp>("main"),
                                           shapes.precision));
        return checkUnmatchedLayers(lowering.unmatched, *module, source, shapes);
      }));
  return module;
}

} // namespace tencast::driver
