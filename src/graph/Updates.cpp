// Builds updates, and the ops that can stand for them.
#include "graph/Updates.h"

namespace tencast::graph {
namespace {

/// A start as a scalar, or null unless it is data.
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

Value selectPatch(Builder &builder, Value base, Value patch, ArrayRef<Expr> origin,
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

} // namespace

Value update(Builder &builder, Value base, Value patch, ArrayRef<Expr> origin, ValueRange dynamic) {
  if (getTensorType(patch).getElementCount() == 0)
    return base;
  if (patch.getType() == base.getType())
    return patch;
  if (fitsInRegisters(getTensorType(base)))
    return selectPatch(builder, base, patch, origin, dynamic);
  return UpdateOp::create(builder, base.getType(), base, patch, dynamic, origin);
}

Value readUnderPatch(Body &body, Value tensor, UpdateOp op) {
  Exprs at = body.getPosition();
  for (auto [index, start] : llvm::zip_equal(at, op.getOrigin()))
    index += start;
  auto readStart = [&](Value start) { return body.read(start, {}); };
  return body.read(tensor, at, {}, llvm::map_to_vector(op.getDynamic(), readStart));
}

bool coversMost(UpdateOp op) {
  Expr all = op.getType().getElementCount();
  Expr frame = all - getTensorType(op.getPatch()).getElementCount();
  return all.isConstant() && frame.isConstant() &&
         llvm::all_of(op.getOrigin(), std::mem_fn(&Expr::isConstant)) &&
         4 * frame.getConstantTerm() <= all.getConstantTerm();
}

Value updateByMap(Builder &builder, UpdateOp op) {
  return selectPatch(builder, op.getBase(), op.getPatch(), op.getOrigin(), op.getDynamic());
}

Value updateByScatter(Builder &builder, UpdateOp op) {
  // The last axes that the box covers whole make a row.
  ArrayRef<Expr> outer = getShape(op);
  ArrayRef<Expr> places = getShape(op.getPatch());
  Expr width = 1;
  for (; !outer.empty() && outer.back() == places.back(); places = places.drop_back())
    width *= outer.consume_back();
  Value rows = builder.map(places, [&](Body &body) {
    Value row = body.index(getOffset(body.getPosition(), getDenseStrides(outer)));
    for (auto [start, stride] : llvm::zip(op.getOrigin(), getDenseStrides(outer))) {
      Value first = computeStart(body, start, op.getDynamic());
      first = body.op<arith::MulIOp>(first ? first : body.index(start), body.index(stride));
      row = body.op<arith::AddIOp>(row, first);
    }
    return row;
  });
  Value base = builder.reshape(op.getBase(), {product(outer), width});
  rows = builder.reshape(rows, product(places));
  Value result =
      builder.scatter(base, rows, builder.reshape(op.getPatch(), {product(places), width}),
                      [](Body &, ValueRange, ValueRange fresh) { return Values(fresh); });
  return builder.reshape(result, getShape(op));
}

Value updateByConcat(Builder &builder, UpdateOp op, llvm::function_ref<Value(Value)> takePart) {
  Value joined = op.getPatch();
  Exprs origin(op.getOrigin());
  for (int64_t axis = op.getType().getRank(); axis-- > 0;) {
    Values parts;
    auto addFrame = [&](const Expr &first, const Expr &end) {
      Exprs shape(getShape(joined));
      shape[axis] = end - first;
      origin[axis] = first;
      if (first != end)
        parts.push_back(takePart(builder.view(op.getBase(), shape, [&](Exprs at) {
          for (auto [index, start] : llvm::zip_equal(at, origin))
            index += start;
          return at;
        })));
    };
    addFrame(0, op.getOrigin()[axis]);
    parts.push_back(joined);
    addFrame(op.getOrigin()[axis] + getShape(joined)[axis], getShape(op)[axis]);
    origin[axis] = 0;
    if (parts.size() > 1)
      joined = builder.concat(parts, axis);
  }
  return joined;
}

} // namespace tencast::graph
