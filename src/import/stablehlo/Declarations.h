// A program's inputs, outputs and free dimensions, with the user's options applied.
#pragma once

#include "import/Ports.h"
#include "import/stablehlo/Program.h"
#include "support/PortForms.h"

namespace tencast::stablehlo {

struct DeclaredPorts : Ports {
  PortForms forms; ///< Of the complex ones.
};

/// `params['w'][0]` is called `params.w.0`. With no name in the text, they are `arg0`, `result0`
/// and so on. Tuples are flattened.
Expected<DeclaredPorts> declarePorts(const Program &program, ImportOptions options);

/// The constants whose data the text names as a resource and leaves out, by that name.
llvm::StringMap<mlir::ShapedType> findMissingConstants(const Program &program);

} // namespace tencast::stablehlo
