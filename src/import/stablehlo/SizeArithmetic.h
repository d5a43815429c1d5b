// Recognises the arithmetic that JAX does on symbolic dimensions.
#pragma once

#include "import/stablehlo/Node.h"

namespace tencast::stablehlo {

/// An argument and one of its axes.
using Axis = std::pair<Value, int64_t>;

/// The axis whose extent `size` is.
std::optional<Axis> findMeasuredAxis(Value size);

/// Whether two integers are worked out from the same axes in the same way.
bool isSameSize(Value first, Value second);

/// The value of a `select` that ends Python's `//` or `%` of known numbers. Op by op it would be
/// lost, as it compares their signs.
std::optional<Expr> findFlooredDivision(Node &node);

} // namespace tencast::stablehlo
