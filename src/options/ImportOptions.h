// The options that decide how a model is read.
#pragma once

#include "expr/Signature.h"
#include "options/Precision.h"

namespace tencast {

/// What the user says about a model's inputs and outputs, and all else that decides how it is read.
struct ImportOptions {
  /// `--dim`. A range of one value makes a constant. An unnamed dimension is called INPUT:AXIS.
  /// For a size that the model computes, only the upper bound counts.
  std::map<std::string, Interval> dims;
  /// `--shape`: the whole shape of an input.
  std::map<std::string, std::vector<int64_t>> inputShapes;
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
