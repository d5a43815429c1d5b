// Reading StableHLO programs into the graph dialect.
#pragma once

#include "import/Frontend.h"

namespace tencast::stablehlo {

const importer::Frontend &getFrontend();

} // namespace tencast::stablehlo
