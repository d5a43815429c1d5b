// The back end for CPUs.
#pragma once

#include "backends/Backend.h"

namespace tencast::cpu {

std::unique_ptr<Backend> createBackend(const Target &target, const Options &options);
/// That of its schedules.
void registerDialect(mlir::DialectRegistry &registry);

} // namespace tencast::cpu
