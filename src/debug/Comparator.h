// Comparing results with the interpreter's, and telling a fault from a rounding error.
#pragma once

#include "debug/Workload.h"
#include "interpreter/Interpreter.h"

namespace tencast::debug {

struct Tolerance {
  /// The relative error that is allowed. It is relative to the element, or to the tensor's largest
  /// element apart from outliers, whichever is larger.
  double share = 1e-4;
  /// In a large computation, an error of this many times `share` is a fault, with no disturbed runs
  /// to confirm it.
  double grossFactor = std::numeric_limits<double>::infinity();
};

struct Comparison {
  double error = 0;       ///< The largest in any tensor, measured as `Tolerance::share` is.
  std::string difference; ///< Empty if they agree.
  bool isNaN = false;     ///< Whether the first difference is a NaN where a number belongs.

  bool agrees() const { return difference.empty(); }
};

/// Holds the interpreter's results for a model or a kernel, as the reference.
///
/// An element that is further off than the tolerance may still be right: after a cancellation, or
/// at a threshold, rounding alone moves it far. So the interpreter runs again, with every float
/// disturbed by a little more than rounding would, and an element may differ by twice as much as it
/// moved then.
class Comparator {
public:
  using Run = std::function<Expected<Tensors>(ArrayRef<HostTensor>, interpreter::Visitor)>;

  /// `names` has a phrase for each result, such as `output 'y'`.
  static Expected<Comparator> create(Run run, Tensors inputs, std::vector<std::string> names,
                                     Tolerance tolerance);
  /// Imports the workload's model, which must be a graph, and interprets it on its inputs.
  static Expected<Comparator> create(const Workload &workload, Tolerance tolerance);

  static std::vector<std::string> getNames(const Signature &signature);

  const Tensors &getReference() const { return reference; }
  Comparison compare(ArrayRef<HostTensor> actual) { return compare(actual, reference); }
  /// Leaves out the results for which `expected` has no data.
  Comparison compare(ArrayRef<HostTensor> actual, ArrayRef<HostTensor> expected);

private:
  Comparison compare(size_t result, const HostTensor &actual, const HostTensor &expected);
  /// Adds one disturbed run to `spreads`.
  void sample();

  Run run;
  Tensors inputs;
  std::vector<std::string> names;
  Tolerance tolerance;
  Tensors reference;
  int64_t work = 0; ///< The elements that one run computes.
  /// How far each element of each result has moved.
  std::vector<std::vector<float>> spreads;
  int sampleCount = 0;
};

bool haveSameBits(const HostTensor &lhs, const HostTensor &rhs);
bool hasNaN(const HostTensor &tensor);

} // namespace tencast::debug
