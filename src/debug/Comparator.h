// Telling a wrong result from rounding.
#pragma once

#include "debug/Workload.h"
#include "interpreter/Interpreter.h"

namespace tencast::debug {

struct Tolerance {
  double share =
      1e-4; ///< Of an element, or of its tensor's largest but for outliers, if that is more.
  /// In a large computation, an error of this many times the share is taken for a fault at once.
  double grossFactor = std::numeric_limits<double>::infinity();
};

struct Comparison {
  double error = 0;       ///< The largest in any tensor, measured as `Tolerance::share` is.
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
