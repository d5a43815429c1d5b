// Builds updates, and the maps that can stand for them.
#include "graph/Updates.h"

namespace tencast::graph {
namespace {

/// A start that is data, as a scalar.
Value computeStart(Body &body, const Expr &start, ValueRange dynamic) {
  Expr known = start;
  Value sum;
  for (const Term &term : start.getTerms()) {
    const Atom &atom = *term.factors.front();
    if (atom.kind != Atom::Operand)
      continue;
    Value given = body.op<arith::MaxSIOp>(body.read(dynamic[atom.id], {}), body.index(0));
    given = body.op<arith::MinSIOp>(given, body.index(atom.lhs - 1));
    sum = sum ? body.op<arith::AddIOp>(sum, given) : given;
    known += -Expr::fromTerm(term);
  }
  return sum && known != 0 ? body.op<arith::AddIOp>(sum, body.index(known)) : sum;
}

} // namespace

Value update(Builder &builder, Value base, Value patch, ArrayRef<Expr> origin, ValueRange dynamic) {
  if (getTensorType(patch).getElementCount() == 0)
    return base;
  if (patch.getType() == base.getType())
    return patch;
  return updateByMap(builder, base, patch, origin, dynamic);
}

Value updateByMap(Builder &builder, Value base, Value patch, ArrayRef<Expr> origin,
                  ValueRange dynamic) {
  return builder.map(getShape(base), [&](Body &body) {
    Exprs source = body.getPosition();
    Exprs guards;
    Values offsets;
    Values tests;
    for (auto [index, start, size] : llvm::zip_equal(source, origin, getShape(patch))) {
      Value first = computeStart(body, start, dynamic);
      if (!first) {
        index += -start;
        llvm::append_range(guards, getBoundsGuards(index, size));
        continue;
      }
      offsets.push_back(body.op<arith::SubIOp>(body.index(index), first));
      tests.push_back(
          body.op<arith::CmpIOp>(arith::CmpIPredicate::ult, offsets.back(), body.index(size)));
      index = Expr::operand(std::ssize(offsets) - 1, size);
      if (size.getRange().min < 1)
        guards.push_back(size - 1);
    }
    Value fresh = body.read(patch, source, guards, offsets);
    Value isNew = body.within(guards);
    for (Value test : tests)
      isNew = body.op<arith::AndIOp>(isNew, test);
    return body.op<arith::SelectOp>(isNew, fresh, body.read(base, body.getPosition()));
  });
}

} // namespace tencast::graph
