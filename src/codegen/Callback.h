// Emits a call of `tencast_call::callback`.
#pragma once

#include "codegen/Call.h"

namespace tencast::codegen {

struct CallbackArray {
  Value pointer;
  Expr bytes;
  /// Whether it lies on a small loop's stack. The callback then gets a copy, since LLVM keeps
  /// nothing in registers whose address it has seen escape.
  bool isLocal = false;
};

/// The operands come first in `arrays`, and then the results. Gives `failure` if the callback
/// fails.
Value emitCallback(CallEmitter &e, int32_t index, ArrayRef<CallbackArray> arrays,
                   size_t operandCount, Value failure);

} // namespace tencast::codegen
