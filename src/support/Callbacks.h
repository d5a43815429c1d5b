// The caller's functions that a model calls while it runs. This header needs no LLVM.
#pragma once

#include <cstdint>
#include <functional>
#include <span>

namespace tencast {

/// The bytes of dense arrays in the host's memory. They last only until the callback returns.
using CallbackArrays = std::span<const std::span<char>>;

/// Runs callback `index` on the thread that made the call: it reads the operands, and fills in the
/// results. False ends the call. It must not throw, and several calls may use it at once.
using Callbacks =
    std::function<bool(int32_t index, CallbackArrays operands, CallbackArrays results)>;

} // namespace tencast
