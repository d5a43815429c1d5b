// `tencast bisect`: finding the pass and the rewrite that break a model.
#pragma once

#include "debug/Check.h"

namespace tencast::debug {

/// Finds the pass, and the rewrite in it, from which on the compiler crashes, hangs for `seconds`,
/// or gives wrong outputs.
Expected<Verdict> bisect(const Workload &workload, const Expectation &expectation, double seconds);

} // namespace tencast::debug
