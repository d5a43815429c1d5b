// Hands a source to the reader of its kind.
#include "driver/Source.h"

#include "driver/Dump.h"
#include "driver/ImportPass.h"
#include "passes/LowerPrecision.h"

namespace tencast::driver {

bool looksLikeIR(llvm::StringRef bytes) {
  bytes.consume_front(byteOrderMark);
  bytes = bytes.take_front(4096).ltrim();
  return llvm::any_of(std::array{"//", "module", "func.func", "#loc", "\"builtin.module\"",
                                 "\"func.func\"", "ML\xefR"},
                      [&](llvm::StringRef start) { return bytes.starts_with(start); });
}

Expected<onnx::Summary> summarize(const Source &source, const ShapeOptions &shapes) {
  return source.isDump ? summarizeDump(source, shapes) : onnx::summarize(source, shapes);
}

Expected<Module> import(Context &context, const Source &source, const ShapeOptions &shapes) {
  if (source.isDump)
    return loadDump(context, source, shapes);
  Module module = mlir::ModuleOp::create(mlir::UnknownLoc::get(&context));
  std::unique_ptr<mlir::Pass> replay = createImportPass(source.path, shapes);
  if (shapes.constants.empty() && shapes.ranks.empty() && !shapes.precision.isLowered())
    for (Observer *observer : context.observers)
      observer->foreseeStep(replay.get(), *module);
  TENCAST_CHECK(runStep(context.observers, replay->getArgument(), Outcome::BadInput, [&] {
    if (Error error = onnx::importModel(context, source, shapes).moveInto(module))
      return error;
    return passes::lowerPrecision(module->lookupSymbol<mlir::func::FuncOp>("main"),
                                  shapes.precision);
  }));
  return module;
}

} // namespace tencast::driver
