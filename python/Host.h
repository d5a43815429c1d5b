// What `torch.compile` needs beside sessions: PyTorch's threads, and digests of its weights.
#pragma once

#include <nanobind/nanobind.h>

namespace tencast::python {

/// Adds `OpenMpTeam` and `digest_memory`.
void bindHost(nanobind::module_ &module);

} // namespace tencast::python
