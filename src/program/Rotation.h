// Lets a loop's buffers take turns, in place of the copies between them.
#pragma once

#include "program/Program.h"

namespace tencast::program {

/// A copy whose source is needed no more can be an exchange of the two names. A turn of the loop
/// then permutes its buffers, and each cycle becomes the slots of one activation.
///
///     loop k { call @stencil in %u out %v; move %v to %u }
///     =>   loop k { call @stencil in %slots[mod(k, 2)] out %slots[mod(k + 1, 2)] }
void rotateBuffers(EntryOp entry, const mlir::SymbolTable &kernels);

} // namespace tencast::program
