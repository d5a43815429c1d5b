// The parts of `tencast.jit` that run at every call. Python decides all that it can beforehand.
#pragma once

#include <nanobind/nanobind.h>

namespace tencast::python {

/// Adds `Dispatcher`, which finds the runner for a call.
void bindDispatcher(nanobind::module_ &module);

/// Adds `LeafRunner`, which gets the leaves of pytrees into a session and out of it.
void bindLeafRunner(nanobind::module_ &module);

/// Adds `Reserver`, which has XLA make the arrays for results.
void bindReserver(nanobind::module_ &module);

/// Adds `set_callbacks`, which lets a session's model call Python.
void bindCallbacks(nanobind::module_ &module);

/// A name that is quick to look up, and lasts as long as the process.
inline nanobind::handle intern(const char *name) { return PyUnicode_InternFromString(name); }

} // namespace tencast::python
