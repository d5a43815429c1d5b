// Telling a wrong result from rounding.
#pragma once

#include "debug/Subject.h"
#include "interpreter/Interpreter.h"

namespace tencast::debug {

/// Of the largest magnitude in a tensor.
constexpr double defaultTolerance = 1e-4;

struct Comparison {
  double error = 0;       ///< The largest in any tensor, as a share of its largest magnitude.
  std::string difference; ///< Empty if they agree.
  bool isNaN = false;     ///< Whether the first difference is a NaN where a number belongs.

  bool agrees() const { return difference.empty(); }
};

/// Holds what the interpreter makes of a model or a kernel.
///
/// An element that is further off than the tolerance may still be right: after a cancellation, or
/// at a threshold, rounding alone moves it far. So the interpreter runs again, with every float
/// disturbed by a little more than rounding would, and an element may differ by twice as much as it
/// moved then.
class Judge {
public:
  using Run = std::function<Expected<Tensors>(ArrayRef<HostTensor>, interpreter::Visitor)>;

  /// `names` has a phrase for each result, such as `output 'y'`.
  static Expected<Judge> create(Run run, Tensors inputs, std::vector<std::string> names,
                                double tolerance);
  static Expected<Judge> create(mlir::func::FuncOp function, Tensors inputs, double tolerance);

  static std::vector<std::string> getNames(const Signature &signature);

  const Tensors &getReference() const { return reference; }
  Comparison compare(ArrayRef<HostTensor> actual) { return compare(actual, reference); }
  /// Leaves out the results for which `expected` has no data.
  Comparison compare(ArrayRef<HostTensor> actual, ArrayRef<HostTensor> expected);

  /// Saves the further runs of a large model, if it errs by this many times the tolerance.
  void trustErrorsAbove(double factor) { trustedFactor = factor; }

private:
  Comparison compare(size_t result, const HostTensor &actual, const HostTensor &expected);
  /// Adds one disturbed run to `spreads`. False if there have been enough.
  bool sample();

  Run run;
  Tensors inputs;
  std::vector<std::string> names;
  double tolerance = defaultTolerance;
  double trustedFactor = std::numeric_limits<double>::infinity();
  Tensors reference;
  int64_t work = 0; ///< The elements that one run computes.
  /// How far each element of each result has moved.
  std::vector<std::vector<float>> spreads;
  int sampleCount = 0;
};

bool hasNaN(const HostTensor &tensor);

} // namespace tencast::debug
