// A model's inputs, outputs and free dimensions.
#pragma once

#include "support/Expr.h"
#include "support/HostTensor.h"
#include "support/Precision.h"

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

/// What the user says about a model's inputs and outputs, and all else that decides how it is read.
struct ShapeOptions {
  /// `--dim`. A range of one value makes a constant. An unnamed dimension is called INPUT:AXIS.
  /// For a size that the model computes, only the upper bound counts.
  std::map<std::string, Interval> dims;
  /// `--shape`: the whole shape of an input.
  std::map<std::string, std::vector<int64_t>> shapes;
  /// The ranks of the arrays that a call feeds. An input that declares no rank takes this one, and
  /// one that has an initializer stops being a constant.
  std::map<std::string, int64_t> ranks;
  /// Gives up simple extents, where they rest on assumptions that some valid sizes break.
  bool isCareful = false;
  /// `--const`: inputs that become constants, and so leave the signature.
  std::map<std::string, HostTensor> constants;
  /// `--output`: the outputs to keep, in this order. Empty keeps all.
  std::vector<std::string> outputs;
  Precision precision;
};

} // namespace tencast
