// Checks and advances the starts of an entry point's rings.
#include "codegen/Rings.h"

#include "graph/Windows.h"

namespace tencast::codegen {

Buffer loadWindowStarts(Emitter &e, Value call) {
  return {CallFields(e, call).loadOptional(Field::WindowStarts), e.getI64Type()};
}

Expr wrapOnce(Emitter &e, const Expr &index, int64_t length) {
  if (provablyLess(index, length))
    return index;
  return e.define(
      e.select(e.holds(index >= length), e.materialize(index - length), e.materialize(index)),
      length);
}

Value checkWindowStarts(CallEmitter &e, program::EntryOp entry) {
  Buffer starts = loadWindowStarts(e, e.getArgument(0));
  return e.when(e.negate(e.isNull(starts.pointer)), e.int32(0), [&] {
    Value areValid = e.getTrue();
    for (auto [index, ring] : llvm::enumerate(graph::getRings(entry)))
      areValid = e.op<arith::AndIOp>(areValid, e.compare(arith::CmpIPredicate::ult,
                                                         e.load(starts, int64_t(index)),
                                                         e.materialize(ring.length)));
    return Values{e.select(areValid, e.int32(0), e.int32(TENCAST_BAD_CALL))};
  })[0];
}

Value advanceWindowStarts(CallEmitter &e, program::EntryOp entry) {
  Buffer starts = loadWindowStarts(e, e.getArgument(0));
  e.when(e.negate(e.isNull(starts.pointer)), [&] {
    for (auto [index, ring] : llvm::enumerate(graph::getRings(entry))) {
      if (ring.isOverwritten) {
        e.store(e.materialize(0), starts, int64_t(index));
      } else if (ring.advance != 0) {
        Expr start = e.define(e.load(starts, int64_t(index)), ring.length);
        e.store(e.materialize(wrapOnce(e, start + ring.advance, ring.length)), starts,
                int64_t(index));
      }
    }
  });
  return e.int32(0);
}

} // namespace tencast::codegen
