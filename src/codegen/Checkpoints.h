// Lets the JIT end a call in the middle of a loop that may take long.
#pragma once

#include "codegen/Emitter.h"

namespace tencast::codegen {

/// `call` is the `tencast_call`.
void passCheckpoint(Emitter &e, Value call);

/// Counts a function's turns, and passes the call's checkpoint at every `period`th.
class Checkpoints {
public:
  /// `call` is the `tencast_call`, and `period` a power of two.
  Checkpoints(Emitter &e, Value call, int32_t period);

  void countTurn(Emitter &e) const;

private:
  Value call;
  int32_t period;
  Buffer turns;
};

} // namespace tencast::codegen
