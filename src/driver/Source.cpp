// Hands a source to the reader of its kind.
#include "driver/Source.h"

#include "driver/Dump.h"
#include "driver/ImportPass.h"
#include "driver/Profiles.h"
#include "import/onnx/InputTypes.h"
#include "import/stablehlo/Importer.h"
#include "passes/LowerPrecision.h"

namespace tencast::driver {

bool looksLikeIR(llvm::StringRef bytes) {
  bytes.consume_front(byteOrderMark);
  bytes = bytes.take_front(4096).ltrim();
  return llvm::any_of(std::array{"//", "module", "func.func", "#loc", "\"builtin.module\"",
                                 "\"func.func\"", "ML\xefR"},
                      [&](llvm::StringRef start) { return bytes.starts_with(start); });
}

Expected<importer::Summary> summarize(const Source &source, const ImportOptions &shapes) {
  auto read = source.isDump()                 ? summarizeDump
              : source.format == Source::Onnx ? onnx::summarize
                                              : stablehlo::summarize;
  return read(source, shapes);
}

Expected<std::vector<importer::InputType>> readInputTypes(const Source &source,
                                                          ArrayRef<std::string> names) {
  return (source.format == Source::Onnx ? onnx::readInputTypes : stablehlo::readInputTypes)(source,
                                                                                            names);
}

Expected<Module> importModel(mlir::MLIRContext &context, const Source &source,
                             const ImportOptions &shapes) {
  return (source.format == Source::Onnx ? onnx::importModel
                                        : stablehlo::importModel)(context, source, shapes);
}

Expected<Source> toDump(const Source &source, const ImportOptions &shapes) {
  CompilerContext context;
  TENCAST_TRY(Module module, importModel(context, source, shapes));
  std::string text;
  llvm::raw_string_ostream stream(text);
  module->print(stream, mlir::OpPrintingFlags().enableDebugInfo());
  return Source{{llvm::MemoryBuffer::getMemBufferCopy(text), source.path}, Source::Dump};
}

Expected<Module> import(CompilerContext &context, const Source &source,
                        const ImportOptions &shapes) {
  if (source.isDump())
    return loadDump(context, source, shapes);
  Module module = mlir::ModuleOp::create(mlir::UnknownLoc::get(&context));
  std::unique_ptr<mlir::Pass> replay = createImportPass(source.path, shapes);
  if (shapes.constants.empty() && shapes.ranks.empty() && !shapes.precision.isLowered())
    for (Observer *observer : context.observers)
      observer->foreseeStep(replay.get(), *module);
  TENCAST_CHECK(
      runStep(context.observers, replay->getArgument(), Outcome::BadInput, [&]() -> Error {
        if (Error error = importModel(context, source, shapes).moveInto(module))
          return error;
        TENCAST_TRY(passes::Lowering lowering,
                    passes::lowerPrecision(module->lookupSymbol<mlir::func::FuncOp>("main"),
                                           shapes.precision));
        return checkUnmatchedLayers(lowering.unmatched, *module, source, shapes);
      }));
  return module;
}

} // namespace tencast::driver
