// The entry points of a bundle, from what the user says of each and of all.
#pragma once

#include "api/Api.h"
#include "driver/Compiler.h"
#include "driver/ModelFile.h"

namespace tencast::api {

/// Fixes the free dimensions for which the model itself suggests a size.
void addDefaultDims(const driver::ModelFile &model, ImportOptions &importOptions);

enum class FreeDims : uint8_t {
  Any,
  Bounded, ///< Each must have a bound or a default, as a bundle's do.
};

/// Opens the models, and names the entry points.
std::vector<driver::EntryPoint> openEntryPoints(std::vector<EntryPoint> points,
                                                const CommandOptions &common, FreeDims freeDims);

} // namespace tencast::api
