// The list of back ends. Nothing else outside a back end's folder names it.
#pragma once

#include "backends/Backend.h"

namespace tencast {

std::unique_ptr<Backend> createBackend(const Target &target, const Options &options);

/// For the weights' program, which runs in the compiler whatever the model's back end.
std::unique_ptr<Backend> createHostBackend(const Target &host);

void registerBackendDialects(mlir::DialectRegistry &registry);

} // namespace tencast
