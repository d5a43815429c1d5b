// The layout of `tencast_call`, for generated code, whose pointers may be narrower than ours.
#pragma once

#include "tencast.h"

#include <cstddef>
#include <cstdint>

namespace tencast {

/// The members of tencast_call, in order. All after the first two are pointers. A caller's struct
/// may end before `firstOptionalField`, so that and any later one is read only if `size` covers it.
enum class CallField : uint8_t {
  Size,
  Seed,
  Constants,
  Activations,
  Placeholders,
  Dims,
  ParallelFor,
  Pool,
  FailedCheck,
  Plan,
  OutputShapes,
  NeededSize,
  Lengths,
  Checkpoint,
  Stream,
  DeviceStatus,
  WindowStarts,
  Callback,
  CallbackContext,
  End
};
static_assert(sizeof(tencast_call) == 16 + (size_t(CallField::End) - 2) * sizeof(void *));

constexpr CallField firstOptionalField = CallField::Checkpoint;

} // namespace tencast
