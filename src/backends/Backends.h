// The list of back ends and their devices. Nothing else outside a back end's folder names it.
#pragma once

#include "backends/Backend.h"
#include "backends/Device.h"

namespace tencast {

std::unique_ptr<Backend> createBackend(const Target &target, const Options &options);

/// For the weights' program, which runs in the compiler whatever the model's back end.
std::unique_ptr<Backend> createHostBackend(const Target &host);

/// This machine's CPU. It is never destroyed.
Device &getHostDevice();

void registerBackendDialects(mlir::DialectRegistry &registry);

} // namespace tencast
