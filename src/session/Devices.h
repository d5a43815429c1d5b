// Finding a device. Sessions and the debugging tools name no device's class outside this file.
#pragma once

#include "backends/Device.h"

namespace tencast::session {

/// This machine's CPU. It is never destroyed.
Device &getHostDevice();

} // namespace tencast::session
