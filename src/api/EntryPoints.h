// The entry points of a bundle, from what the user says of each and of all.
#pragma once

#include "api/Api.h"
#include "driver/Compiler.h"

namespace tencast::api {

/// Opens the models, names the entry points, and fails unless each of their dimensions is bounded.
std::vector<driver::EntryPoint> openEntryPoints(std::vector<EntryPoint> points,
                                                const CommandOptions &common);

} // namespace tencast::api
