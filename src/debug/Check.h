// `tencast check`: comparing a compiled model with the interpreter and with expected outputs.
#pragma once

#include "debug/Comparator.h"

namespace tencast::debug {

struct Verdict {
  std::string text;
  bool hasFault = false;
};

struct Expectation {
  /// Some or all of the outputs. The only output of a model may have no name.
  std::vector<NamedTensor> outputs;
  Tolerance tolerance;

  /// One for each output of its signature, with no data where nothing is expected.
  Expected<Tensors> getInOrder(const Workload &workload) const;
};

/// Compares each kernel with the interpreter, and then the outputs.
Expected<Verdict> check(const Workload &workload, const Expectation &expectation);

} // namespace tencast::debug
