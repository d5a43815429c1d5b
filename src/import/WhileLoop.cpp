// Imports the body until the roles of its values hold.
#include "import/WhileLoop.h"

namespace tencast::importer {

bool WhileLoop::makeCounter(size_t index) {
  std::optional<Expr> first = emitter.getKnownValues().find(initial[index], 0);
  if (!first || !llvm::isInt<32>(first->getConstantTerm()))
    return false;
  roles[index] = Counter;
  starts[index] = *first;
  return true;
}

bool WhileLoop::countUpTo(size_t index, const Expr &end) {
  if (!llvm::isInt<32>(end.getConstantTerm()) || !makeCounter(index))
    return false;
  Expr steps = maximum(end - starts[index], 0);
  count = count ? minimum(*count, steps) : steps;
  return true;
}

Expected<Tensors> WhileLoop::build(const Tensor &goesOn, Body body, Test test) {
  while (true) {
    SmallVector<Role> assumed = roles;
    Expected<Tensors> results =
        emitter.loop(count.value_or(Expr::unboundedDim), count ? Tensor() : goesOn,
                     selectCarried(initial), [&](const Expr &counter, ArrayRef<Tensor> carried) {
                       return iterate(counter, carried, body, test);
                     });
    if (results)
      return assemble(count.value_or(0), *results);
    if (assumed == roles)
      return results;
    llvm::consumeError(results.takeError());
  }
}

Tensors WhileLoop::selectCarried(ArrayRef<Tensor> all) const {
  Tensors chosen;
  for (auto [tensor, role] : llvm::zip_equal(all, roles))
    if (role == Carried)
      chosen.push_back(tensor);
  return chosen;
}

Tensors WhileLoop::assemble(const Expr &steps, ArrayRef<Tensor> given) {
  ArrayRef<Tensor> stacks = given.drop_front(llvm::count(roles, Carried));
  Tensors values = initial;
  for (auto [index, value, role] : llvm::enumerate(values, roles)) {
    if (role == Carried)
      value = given.consume_front();
    else if (role == Counter)
      value = emitter.map(value.getShape(),
                          [&](Point &at) { return at.index(starts[index] + steps, value.type); });
    else if (role == Stacked && !stacks.empty())
      value =
          isReversed[index] ? emitter.reverse(stacks.consume_front(), 0) : stacks.consume_front();
  }
  return values;
}

Expected<Iteration> WhileLoop::iterate(const Expr &counter, ArrayRef<Tensor> carried, Body body,
                                       Test test) {
  TENCAST_TRY(Pass pass, body(assemble(counter, carried)));
  Iteration next;
  ArrayRef<Row> rows = pass.rows;
  bool isRight = true;
  for (auto [index, stack, role] : llvm::enumerate(initial, roles)) {
    if (role != Stacked)
      continue;
    const auto &[row, place] = rows.consume_front();
    isReversed[index] = place != counter;
    if (stack.getRank() == 0 || stack.getExtent(0) != count || row.type != stack.type ||
        row.getShape() != ArrayRef<Expr>(replace(stack.getShape(), 0, Expr(1))) ||
        (place != counter && place != stack.getExtent(0) - 1 - counter))
      std::tie(role, isRight) = std::pair(Carried, false);
    else
      next.slices.push_back(emitter.squeeze(row, 0));
  }
  if (!isRight)
    return makeError("a tensor is not filled a row at a time");
  next.carried = selectCarried(pass.values);
  if (!count) {
    TENCAST_TRY(next.condition, test(pass.values));
  }
  return next;
}

} // namespace tencast::importer
