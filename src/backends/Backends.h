// The list of back ends and their devices. Nothing else outside a back end's folder names it.
#pragma once

#include "backends/Backend.h"
#include "backends/Device.h"

namespace tencast {

std::unique_ptr<Backend> createBackend(const Target &target, const Options &options);

/// For the weights' program, which runs in the compiler whatever the model's back end.
std::unique_ptr<Backend> createHostBackend(const Target &host);

/// The device that runs the code of `createBackend`. No device is ever destroyed.
Device &getDevice(const Options &options);
Device &getHostDevice();

void registerBackendDialects(mlir::DialectRegistry &registry);

} // namespace tencast
