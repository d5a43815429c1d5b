// How generated code uses `tencast_call::window_starts`.
#pragma once

#include "codegen/Call.h"
#include "program/Program.h"

namespace tencast::codegen {

/// The caller's array, which may be null.
Buffer loadWindowStarts(Emitter &e, Value call);

/// `index` in a ring of `length`, if it lies less than one turn past the end. It does not divide.
Expr wrapOnce(Emitter &e, const Expr &index, int64_t length);

/// Gives a failure if a start lies outside its ring.
Value checkWindowStarts(CallEmitter &e, program::EntryOp entry);

/// The last step of a call that succeeds. It gives success too.
Value advanceWindowStarts(CallEmitter &e, program::EntryOp entry);

} // namespace tencast::codegen
