// Importing a source, as the first step of the pipeline.
#pragma once

#include "import/Frontend.h"

namespace tencast::passes {
struct Lowering;
} // namespace tencast::passes

namespace tencast::driver {

class CompilerContext;
using importer::Source;

/// A module with the function `@main`, unless it is a dump from after `bufferize`. Unlike a call to
/// the front end alone, it applies the precision, says in `report` what that changed, and the
/// context's observers see it.
Expected<mlir::OwningOpRef<mlir::ModuleOp>> import(CompilerContext &context, const Source &source,
                                                   const ImportOptions &importOptions,
                                                   passes::Lowering *report = nullptr);

} // namespace tencast::driver
