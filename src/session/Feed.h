// An input as a caller hands it over. This header needs no LLVM, so that the commands and the
// Python module can include it.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace tencast::session {

/// Borrows everything. The data is dense, row-major and aligned for its type.
struct Feed {
  std::string_view name;
  std::string_view type; ///< NumPy's name, which may be of a type that no model takes.
  std::span<const int64_t> shape;
  const void *data = nullptr;
  /// Whether the call may write the data, and give it back as an output. No other feed overlaps it.
  bool isDonated = false;
};

} // namespace tencast::session
