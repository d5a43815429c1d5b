// Facts about a kernel's reads, from which an emitter tells whether it can work in place.
#pragma once

#include "codegen/Kernel.h"
#include "graph/Rows.h"

namespace tencast::codegen {

/// Whether only the element at each point of the frame is read there, by `reader` if one is given.
bool isReadPointwise(Value argument, const graph::RowFrame &frame, Operation *reader = nullptr);

/// Whether the kernel's only result is a map that alone reads the argument, and each element of it
/// where it writes that element. An emitter that stores nothing else can then work in place.
bool isReadOnlyWhereWritten(const Kernel &kernel, Value argument, Value result);

/// For a kernel of maps alone, which at each point of the frame loads all before it stores
/// anything: whether it reads of the argument only what the result has at that point.
bool isReadBeforeWritten(Value argument, Value result, const graph::RowFrame &frame);

/// Sets the kernel's `in_place`. It asks about the pairs that are laid out alike, with
/// elements of one size.
void declareInPlace(Kernel &kernel,
                    llvm::function_ref<bool(Value argument, Value result)> mayOverwrite);

} // namespace tencast::codegen
