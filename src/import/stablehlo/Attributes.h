// Checks the attributes that would otherwise be misread without a sign.
#pragma once

#include "import/stablehlo/Program.h"

namespace tencast::stablehlo {

/// Fails if one that the operation needs is missing, or if one has the wrong form.
Error checkAttributes(Operation *op);

} // namespace tencast::stablehlo
