// A model's inputs, outputs and free dimensions.
#pragma once

#include "expr/Expr.h"
#include "support/HostTensor.h"

#include <algorithm>
#include <map>

namespace tencast {

/// How much of an input's first axis a caller must give.
enum class Length : uint8_t {
  Whole,
  Partial, ///< Any leading part: the rest is never read.
  Padded,  ///< At least one element: the rest counts as copies of the last.
};

struct Placeholder {
  std::string name;
  ElementType type = ElementType::Float32;
  /// Each extent of an input is a constant or one dimension; those of an output are expressions.
  Exprs shape;
  /// Its position in `tencast_call::placeholders`. An input and an output with one slot are state.
  /// If it is negative, the inputs and then the outputs count up from 0.
  int64_t slot = -1;
  /// The shape of the array whose corner it is, if it is state that grows. Otherwise empty.
  Exprs capacity;
  Length length = Length::Whole;

  Exprs getStrides() const { return getDenseStrides(capacity.empty() ? shape : capacity); }
};

struct Dimension {
  std::string name;
  Interval range{1, Expr::unboundedDim};
};

struct Signature {
  std::vector<Placeholder> inputs;
  std::vector<Placeholder> outputs;
  std::vector<Dimension> dims; ///< In order of first appearance in the inputs.

  /// Whether a call both takes the array at `slot` and writes it.
  bool isUpdated(int64_t slot) const {
    auto hasIt = [&](const Placeholder &placeholder) { return placeholder.slot == slot; };
    return slot >= 0 && std::ranges::any_of(inputs, hasIt) && std::ranges::any_of(outputs, hasIt);
  }
};

inline bool contains(Interval range, int64_t value) {
  return range.min <= value && value <= range.max;
}

inline Error checkRange(const Dimension &dim, int64_t value) {
  if (contains(dim.range, value))
    return Error::success();
  return makeError("the dimension '{0}' is {1}, outside its range {2}..{3}", dim.name, value,
                   dim.range.min, dim.range.max);
}

/// As in `'x', 'y'`, or `none`.
template <typename Named>
std::string listNames(const std::vector<Named> &items) {
  std::string text;
  for (const Named &item : items)
    text += (text.empty() ? "'" : ", '") + item.name + "'";
  return text.empty() ? "none" : text;
}

} // namespace tencast
