// The layout of `tencast_call`, for generated code, whose pointers may be narrower than ours.
#pragma once

#include "tencast.h"

#include <cstddef>
#include <cstdint>

namespace tencast {

/// The members of tencast_call, in order. All after the first two are pointers. A caller's struct
/// may end at `Lengths`, so any later one must be read only where `size` covers it.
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
  End
};
static_assert(sizeof(tencast_call) == 16 + (size_t(CallField::End) - 2) * sizeof(void *));
static_assert(int(CallField::End) == int(CallField::Lengths) + 1,
              "entry points demand all of the struct; before it grows, they must take less");

} // namespace tencast
