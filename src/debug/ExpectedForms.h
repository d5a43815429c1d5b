// Expected outputs that are strings, sequences or dictionaries, in terms of a signature's tensors.
#pragma once

#include "debug/Workload.h"

namespace tencast::debug {

/// `expected` are as `tencast run` writes them. The tensors that they leave out of a sequence are
/// expected to be as the interpreter computes them.
Expected<std::vector<NamedTensor>> lowerExpected(const Workload &workload,
                                                 std::vector<NamedTensor> expected);

} // namespace tencast::debug
