// Branches, loops and assertions.
#include "import/stablehlo/Scalars.h"

#include "tencast.h"

namespace tencast::stablehlo {
namespace {

using enum ElementType;
using Branch = llvm::function_ref<Expected<Tensors>()>;

Error expectScalar(const Tensor &x, ElementType type) {
  return expect(x.getRank() == 0 && x.type == type,
                "a condition is one boolean, and an index one int32");
}

Expected<Tensors> branch(Node &node, const Tensor &condition, Branch first, Branch second) {
  if (std::optional<Expr> known = node.getKnownValues().find(condition, 0);
      known && known->isConstant())
    return *known == 0 ? second() : first();
  graph::Builder &builder = node.getBuilder();
  std::array<mlir::Region, 2> regions;
  Tensors model;
  for (auto [region, emit] : llvm::zip_equal(regions, std::array{first, second})) {
    TENCAST_CHECK(node.getContext().emitInto(region.emplaceBlock(), [&]() -> Error {
      TENCAST_TRY(Tensors results, emit());
      if (&region == regions.begin())
        model = results;
      TENCAST_CHECK(
          expect(getTypes(results) == getTypes(model), "the branches give the same types"));
      for (auto [result, wanted] : llvm::zip_equal(results, model)) {
        TENCAST_TRY(result, node.conform(result, wanted.getShape(), "a branch's result"));
      }
      graph::YieldOp::create(builder, getValues(results));
      return Error::success();
    }));
  }
  auto op = graph::IfOp::create(builder, ValueRange(getValues(model)).getTypes(), condition.value,
                                ArrayRef<Expr>());
  for (auto [region, body] : llvm::zip_equal(op->getRegions(), regions))
    region.takeBody(body);
  return toTensors(op.getResults(), model);
}

Expected<Tensors> runRegion(Node &node, unsigned index) {
  return node.scope.run(node.op->getRegion(index).front(), {});
}

Expected<Tensors> lowerIf(Node &node) {
  TENCAST_CHECK(expectScalar(node.inputs[0], Bool));
  return branch(
      node, node.inputs[0], [&] { return runRegion(node, 0); }, [&] { return runRegion(node, 1); });
}

/// Halves the regions from `first` up to `end`. An index that is out of range takes the last.
Expected<Tensors> chooseRegion(Node &node, unsigned first, unsigned end) {
  if (end - first == 1)
    return runRegion(node, first);
  unsigned middle = (first + end) / 2;
  Tensor isLow =
      node.map({}, [&](Point &at) { return at.read(node.inputs[0]).to(UInt32) < middle; });
  return branch(
      node, isLow, [&] { return chooseRegion(node, first, middle); },
      [&] { return chooseRegion(node, middle, end); });
}

Expected<Tensors> lowerCase(Node &node) {
  TENCAST_CHECK(expect(node.inputs.size() == 1, "the number of operands"));
  TENCAST_CHECK(expectScalar(node.inputs[0], Int32));
  return chooseRegion(node, 0, node.op->getNumRegions());
}

/// JAX's `scan` is a `while` that carries its inputs, a counter and its stacked results. Here they
/// are tensors from outside, a dimension and slices, so that none is copied at each step.
class While {
public:
  explicit While(Node &node)
      : node(node), test(node.op->getRegion(0).front()), body(node.op->getRegion(1).front()),
        roles(node.inputs.size()) {}

  Expected<Tensors> lower() {
    TENCAST_TRY(Tensor goesOn, runTest(node.inputs));
    // Where there are tuples, everything is carried.
    if (llvm::all_equal({roles.size(), size_t(test.getNumArguments()),
                         size_t(body.getNumArguments()), size_t(body.back().getNumOperands())}) &&
        llvm::none_of(body.getArgumentTypes(), llvm::IsaPred<mlir::TupleType>))
      findRoles();
    while (true) {
      SmallVector<Role> assumed = roles;
      Expected<Tensors> results = node.loop(
          count.value_or(Expr::unboundedDim), count ? Tensor() : goesOn,
          select(node.inputs, Carried),
          [&](const Expr &counter, ArrayRef<Tensor> carried) { return iterate(counter, carried); });
      if (results)
        return assemble(count.value_or(0), *results);
      if (assumed == roles)
        return results;
      llvm::consumeError(results.takeError());
    }
  }

private:
  enum Role : uint8_t { Carried, Unchanged, Counter, Stacked };

  Expected<Tensor> runTest(ArrayRef<Tensor> values) {
    TENCAST_TRY(Tensors results, node.scope.run(test, values));
    TENCAST_CHECK(expect(results.size() == 1, "the condition gives one value"));
    TENCAST_CHECK(expectScalar(results[0], Bool));
    return results[0];
  }

  Operation *getUpdate(size_t index) { return body.back().getOperand(index).getDefiningOp(); }

  void findRoles() {
    for (auto [index, role] : llvm::enumerate(roles))
      if (body.back().getOperand(index) == body.getArgument(index))
        role = Unchanged;
    findCounter();
    for (auto [index, role] : llvm::enumerate(roles))
      if (Operation *update = getUpdate(index);
          count && is(update, "dynamic_update_slice") && update->getNumOperands() > 2 &&
          update->getBlock() == &body && update->hasOneUse() &&
          update->getOperand(0) == body.getArgument(index) && body.getArgument(index).hasOneUse() &&
          test.getArgument(index).use_empty())
        role = Stacked;
    isReversed.resize(roles.size());
  }

  bool isInvariant(Value value) {
    if (value.getParentBlock() != &test)
      return true;
    if (auto argument = dyn_cast<mlir::BlockArgument>(value))
      return roles[argument.getArgNumber()] == Unchanged;
    Operation *op = value.getDefiningOp();
    return op->getNumRegions() == 0 && !is(op, "rng") &&
           llvm::all_of(op->getOperands(), [&](Value operand) { return isInvariant(operand); });
  }

  /// `for (i = start; i < end; ++i)`, with known bounds. The test must just have run on the inputs.
  void findCounter() {
    Operation *compare = test.back().getOperand(0).getDefiningOp();
    auto counter =
        is(compare, "compare") ? dyn_cast<mlir::BlockArgument>(compare->getOperand(0)) : nullptr;
    if (!counter || counter.getOwner() != &test ||
        readEnum(compare, "comparison_direction") != "LT" || !isInvariant(compare->getOperand(1)))
      return;
    size_t index = counter.getArgNumber();
    Operation *sum = getUpdate(index);
    if (!is(sum, "add") || sum->getNumOperands() != 2 ||
        !llvm::is_contained(sum->getOperands(), body.getArgument(index)) ||
        llvm::none_of(sum->getOperands(), [](Value term) { return findSplat(term) == 1; }) ||
        isFloat(node.inputs[index].type))
      return;
    std::optional<Expr> first = node.getKnownValues().find(node.inputs[index], 0);
    std::optional<Expr> end =
        node.getKnownValues().find(node.scope.lookUp(compare->getOperand(1))[0], 0);
    if (!first || !end || !llvm::isInt<32>(first->getConstantTerm()) ||
        !llvm::isInt<32>(end->getConstantTerm()))
      return;
    roles[index] = Counter;
    start = *first;
    count = maximum(*end - start, 0);
  }

  Tensors select(ArrayRef<Tensor> all, Role wanted) const {
    Tensors chosen;
    for (auto [tensor, role] : llvm::zip_equal(all, roles))
      if (role == wanted)
        chosen.push_back(tensor);
    return chosen;
  }

  /// All values after `steps`. `given` are the carried ones, and then perhaps the stacks.
  Tensors assemble(const Expr &steps, ArrayRef<Tensor> given) {
    ArrayRef<Tensor> stacks = given.drop_front(llvm::count(roles, Carried));
    Tensors values = node.inputs;
    for (auto [index, value, role] : llvm::enumerate(values, roles)) {
      if (role == Carried)
        value = given.consume_front();
      else if (role == Counter)
        value = node.map({}, [&](Point &at) { return at.index(start + steps, value.type); });
      else if (role == Stacked && !stacks.empty())
        value =
            isReversed[index] ? node.reverse(stacks.consume_front(), 0) : stacks.consume_front();
    }
    return values;
  }

  Expected<Iteration> iterate(const Expr &counter, ArrayRef<Tensor> carried) {
    SmallVector<Operation *> updates;
    for (auto [index, role] : llvm::enumerate(roles))
      if (role == Stacked)
        updates.push_back(getUpdate(index));
    Tensors current = assemble(counter, carried);
    TENCAST_TRY(Tensors values, node.scope.run(body, current, updates));
    TENCAST_CHECK(expect(getTypes(values) == getTypes(current), "the body gives what it takes"));
    Iteration next;
    bool isRight = true;
    for (auto [index, value, role] : llvm::enumerate(values, roles)) {
      TENCAST_TRY(value, node.conform(value, current[index].getShape(), "a carried value"));
      if (role != Stacked)
        continue;
      Tensors operands = node.scope.lookUp(getUpdate(index)->getOperands());
      std::optional<Expr> place = node.getKnownValues().find(operands[2], 0);
      isReversed[index] = place != counter;
      if (value.getRank() == 0 || value.getExtent(0) != count || operands[1].type != value.type ||
          operands[1].getShape() != ArrayRef<Expr>(replace(value.getShape(), 0, Expr(1))) ||
          (place != counter && place != value.getExtent(0) - 1 - counter))
        std::tie(role, isRight) = std::pair(Carried, false);
      else
        next.slices.push_back(node.squeeze(operands[1], 0));
    }
    if (!isRight)
      return makeError("a tensor is not filled a row at a time");
    next.carried = select(values, Carried);
    if (!count) {
      TENCAST_TRY(next.condition, runTest(values));
    }
    return next;
  }

  Node &node;
  mlir::Block &test;
  mlir::Block &body;
  SmallVector<Role> roles;
  SmallVector<bool> isReversed; ///< Of a stack: whether it is filled from its end.
  Expr start;
  std::optional<Expr> count; ///< Of the iterations, if there is a counter.
};

/// What `jax.export` checks of its symbolic dimensions.
Expected<Tensors> lowerShapeAssertion(Node &node) {
  TENCAST_CHECK(expect(!node.inputs.empty(), "the number of operands"));
  TENCAST_CHECK(expectScalar(node.inputs[0], Bool));
  auto given = dyn_cast_or_null<mlir::StringAttr>(findAttribute(node.op, "error_message"));
  std::string message = given ? given.getValue().split(" Using the following").first.trim().str()
                              : "a shape's assertion fails";
  for (auto [index, value] : llvm::enumerate(llvm::drop_begin(node.inputs))) {
    std::string mark = "{" + std::to_string(index) + "}";
    std::optional<Expr> known = node.getKnownValues().find(value, 0);
    if (size_t at = message.find(mark); known && at != std::string::npos)
      message.replace(at, mark.size(), known->str());
  }

  Operation *compare = node.op->getOperand(0).getDefiningOp();
  StringRef direction = is(compare, "compare") ? readEnum(compare, "comparison_direction") : "";
  if (direction == "EQ" || direction == "GE") {
    Tensors sides = node.scope.lookUp(compare->getOperands());
    std::optional<Expr> lhs = node.getKnownValues().find(sides[0], 0);
    std::optional<Expr> rhs = node.getKnownValues().find(sides[1], 0);
    if (lhs && rhs) {
      TENCAST_CHECK(direction == "EQ" ? node.requireEqual(*lhs, *rhs, message)
                                      : node.require(*lhs - *rhs, message));
      return Tensors();
    }
  }
  node.assertEach(
      node.inputs[0], [](Point &, const Scalar &holds) { return holds; }, TENCAST_BAD_DIMENSION,
      message);
  return Tensors();
}

} // namespace

Operators getControlOperators() {
  return {
      {"case", atLeast(0), lowerCase, 1},
      {"if", 1, lowerIf, 2},
      {"while", atLeast(0), [](Node &node) { return While(node).lower(); }, 2},
      {"@shape_assertion", atLeast(0), lowerShapeAssertion},
  };
}

} // namespace tencast::stablehlo
