// `_native.Edge`: between ONNX Runtime's forms of strings, dictionaries, sequences and optionals,
// and the arrays that stand for them.
#pragma once

#include "Arrays.h"

namespace tencast::python {

/// A new `_native.Edge`, or None if all ports take and give plain arrays. `forms` may be null.
nb::object makeEdge(const PortForms *forms, const std::vector<api::Port> &inputs,
                    const std::vector<api::Port> &outputs);
void bindEdge(nb::module_ &module);

} // namespace tencast::python
