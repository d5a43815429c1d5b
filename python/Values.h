// What `_values.py` needs to place, view and copy an `OrtValue`'s memory.
#pragma once

#include <nanobind/nanobind.h>

namespace tencast::python {

void bindValues(nanobind::module_ &module);

} // namespace tencast::python
