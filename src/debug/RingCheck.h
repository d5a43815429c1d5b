// Checks that sliding windows give the same bits as rings as they do in plain order.
#pragma once

#include "debug/Workload.h"

namespace tencast::debug {

/// `outputs` are those in plain order. Each ring starts at its last element, so that runs wrap.
Expected<bool> agreesAsRings(const Workload &workload, session::Executable &code,
                             ArrayRef<HostTensor> outputs);

} // namespace tencast::debug
