// Making tensors smaller and plainer.
#pragma once

#include "support/HostTensor.h"

#include <optional>

namespace tencast::debug {

/// Changes one extent to a smaller one.
struct Resize {
  int64_t from = 0;
  int64_t to = 0;
  /// Whether its multiples shrink with it, as a width does with its number of heads.
  bool scalesMultiples = false;
  /// A bit for each axis that has the extent, in order, which says whether that one shrinks.
  uint64_t axes = ~uint64_t(0);

  int64_t operator()(int64_t extent) const {
    return extent == from || (scalesMultiples && extent % from == 0) ? extent / from * to : extent;
  }
};

/// The corner of a tensor that has `shape`.
Expected<HostTensor> crop(const HostTensor &tensor, llvm::ArrayRef<int64_t> shape);

/// Whether it is a type of sizes, axes and indices.
inline bool isIndexType(ElementType type) {
  return type == ElementType::Int64 || type == ElementType::Int32;
}

/// What can replace a tensor's values, in the order in which the reducer tries it. The first three
/// skip a tiny tensor, which is likely a scale or a bound. The last two are for tensors that still
/// have the model's own values at the end.
enum class Fill : uint8_t {
  Ones,
  Pattern,   ///< A few small numbers in turn, which 16 bits hold exactly.
  Computed,  ///< Ones that an operation makes, so that no file holds them.
  Remaining, ///< Ones.
  Noise,     ///< Numbers of both signs, in no order.
};

/// Absent if `fill` spares the tensor, or it is as plain already. `seed` chooses the noise.
Expected<std::optional<HostTensor>> makePlain(const HostTensor &tensor, Fill fill, size_t seed);

} // namespace tencast::debug
