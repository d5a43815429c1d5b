// An input as a caller hands it over. This header needs no LLVM, so that the commands and the
// Python module can include it.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

namespace tencast::session {

/// Borrows everything. The data is aligned for its type. It is dense and row-major, unless there
/// are `strides`.
struct Feed {
  std::string_view name;
  std::string_view type; ///< NumPy's name, which may be of a type that no model takes.
  std::span<const int64_t> shape;
  const void *data = nullptr;
  /// Whether the call may write the data, and give it back as an output. No other feed overlaps it.
  bool isDonated = false;
  std::span<const int64_t> strides; ///< In bytes. Only a session takes them.
  /// If the data lies in an output of an earlier call: that output's pointer.
  const std::shared_ptr<char> *earlierOutput = nullptr;
  /// Whether `data` is an address on the session's device. It then needs no alignment.
  bool isOnDevice = false;
};

/// The arrays of a call whose shapes are all fixed, in the order of the signature. They are dense,
/// aligned for their types, and in the host's memory. An output overlaps no other array, but it may
/// be the very input that `Options::aliases` pairs it with.
struct Addresses {
  std::span<const void *const> inputs;
  std::span<void *const> outputs;
};

/// For each output, its strides in bytes, or none if it is dense. It may end early.
using OutputStrides = std::vector<std::vector<int64_t>>;

} // namespace tencast::session
