// The parts of `tencast.jit` that run at every call. Python decides all that it can beforehand.
#pragma once

#include <nanobind/nanobind.h>

namespace tencast::python {

/// Adds `describe_leaves` and `Shortcut`, which tell calls apart.
void bindShortcut(nanobind::module_ &module);

/// Adds `LeafRunner`, which gets the leaves of pytrees into a session and out of it.
void bindLeafRunner(nanobind::module_ &module);

/// A name that is quick to look up, and lasts as long as the process.
inline nanobind::handle intern(const char *name) { return PyUnicode_InternFromString(name); }

} // namespace tencast::python
