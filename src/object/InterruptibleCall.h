// Calling compiled code so that it can be interrupted.
#pragma once

#include "support/Error.h"
#include "support/ThreadPool.h"

namespace tencast::object {

/// Calls an entry point on `threads`, and gives its status. If this thread's work is interrupted,
/// it fails before the next task, or at the code's next checkpoint.
Expected<int32_t> callInterruptibly(int32_t (*entry)(const tencast_call *), tencast_call &call,
                                    const ThreadPool &threads);

/// What the code passed for a kernel, given what the thread hook got, which may be a wrapper.
const void *getKernelData(tencast_task task, const void *data);

} // namespace tencast::object
