// Stores quantised weights as codes, scales and zeros, with a map that decodes them.
#include "backends/cpu/passes/Storage.h"

#include "backends/cpu/schedule/QuantizedMarks.h"

namespace tencast::cpu {

using namespace graph;
using namespace passes;

std::optional<Storage> storeQuantized(Operation *contraction, const Constants &constants) {
  std::optional<QuantizedParts> found = splitQuantized(contraction, constants);
  if (!found)
    return std::nullopt;
  Storage storage{.parts = found->getAll(),
                  .rhs = {.isConstant = true,
                          .elementBits = found->bits,
                          .scaleBlock = found->scales.span,
                          .hasWholeZeroPoints = found->hasWholeZeros}};
  storage.rhs.hasByteZeroPoints = found->hasByteZeros;
  storage.rhs.hasCodebook = bool(found->codebook);
  storage.decode = [parts = *found](Body &body, ValueRange elements) {
    auto mark = [&](Value result, StringRef role) {
      result.getDefiningOp()->setDiscardableAttr(role, body.getUnitAttr());
      return result;
    };
    Value code = mark(body.op<arith::ShRUIOp>(elements[0], parts.getShift(body)), unpacksMark);
    code = body.op<arith::AndIOp>(code, body.intConstant(code.getType(), (1 << parts.bits) - 1));
    Value centered = parts.codebook ? parts.lookUp(body, code) : partToFloat(body, code);
    if (parts.zeros || parts.commonZero != 0) {
      Value zero = parts.zeros ? partToFloat(body, elements[2])
                               : body.floatConstant(centered.getType(), double(parts.commonZero));
      centered = mark(body.op<arith::SubFOp>(centered, zero), centersMark);
    }
    return mark(body.op<arith::MulFOp>(centered, partToFloat(body, elements[1])), scalesMark);
  };
  return storage;
}

} // namespace tencast::cpu
