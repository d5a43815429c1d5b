// Branches, loops and assertions.
#include "import/Branches.h"
#include "import/WhileLoop.h"
#include "import/stablehlo/Effects.h"
#include "import/stablehlo/Scalars.h"

#include "tencast.h"

namespace tencast::stablehlo {
namespace {

using enum ElementType;

Error expectScalar(const Tensor &x, ElementType type) {
  return expect(x.getRank() == 0 && x.type == type,
                "a condition is one boolean, and an index one int32");
}

/// The branches give equal shapes, though they may spell them differently.
Expected<Tensors> branchAlike(Node &node, const Tensor &condition, Branch first, Branch second) {
  std::optional<Tensors> model;
  auto run = [&](Branch emit) -> Expected<Tensors> {
    TENCAST_TRY(Tensors results, emit());
    if (!model)
      model = results;
    TENCAST_CHECK(
        expect(getTypes(results) == getTypes(*model), "the branches give the same types"));
    for (auto [result, wanted] : llvm::zip_equal(results, *model)) {
      TENCAST_TRY(result, node.conform(result, wanted.getShape(), "a branch's result"));
    }
    return results;
  };
  return branch(node, condition, [&] { return run(first); }, [&] { return run(second); });
}

Expected<Tensors> runRegion(Node &node, unsigned index) {
  return node.scope.run(node.op->getRegion(index).front(), {});
}

Expected<Tensors> lowerIf(Node &node) {
  TENCAST_CHECK(expectScalar(node.inputs[0], Bool));
  return branchAlike(
      node, node.inputs[0], [&] { return runRegion(node, 0); }, [&] { return runRegion(node, 1); });
}

/// Halves the regions from `first` up to `end`. An index that is out of range takes the last.
Expected<Tensors> chooseRegion(Node &node, unsigned first, unsigned end) {
  if (end - first == 1)
    return runRegion(node, first);
  unsigned middle = (first + end) / 2;
  Tensor isLow =
      node.map({}, [&](Point &at) { return at.read(node.inputs[0]).to(UInt32) < middle; });
  return branchAlike(
      node, isLow, [&] { return chooseRegion(node, first, middle); },
      [&] { return chooseRegion(node, middle, end); });
}

Expected<Tensors> lowerCase(Node &node) {
  TENCAST_CHECK(expect(node.inputs.size() == 1, "the number of operands"));
  TENCAST_CHECK(expectScalar(node.inputs[0], Int32));
  return chooseRegion(node, 0, node.op->getNumRegions());
}

/// Finds the roles of the values of a `while`, such as the one that JAX's `scan` becomes.
class While : WhileLoop {
public:
  explicit While(Node &node)
      : WhileLoop(node, node.inputs), node(node), test(node.op->getRegion(0).front()),
        body(node.op->getRegion(1).front()) {}

  Expected<Tensors> lower() {
    TENCAST_TRY(Tensor goesOn, runTest(node.inputs));
    for (auto [index, type] : llvm::enumerate(body.getArgumentTypes()))
      owners.append(getParts(type).size(), index);
    // Where there are tuples, everything is carried.
    if (owners.size() == roles.size() &&
        llvm::all_equal(
            {test.getNumArguments(), body.getNumArguments(), body.back().getNumOperands()}) &&
        llvm::none_of(body.getArgumentTypes(), llvm::IsaPred<mlir::TupleType>))
      findRoles();
    return build(goesOn, std::bind_front(&While::runBody, this),
                 std::bind_front(&While::runTest, this));
  }

private:
  Expected<Tensor> runTest(ArrayRef<Tensor> values) {
    TENCAST_TRY(Tensors results, node.scope.run(test, values));
    TENCAST_CHECK(expect(results.size() == 1, "the condition gives one value"));
    TENCAST_CHECK(expectScalar(results[0], Bool));
    return results[0];
  }

  Operation *getUpdate(size_t index) { return body.back().getOperand(index).getDefiningOp(); }

  /// The place among the tensors of a block argument's first part.
  size_t getFirstPart(size_t index) const { return llvm::find(owners, index) - owners.begin(); }

  void findRoles() {
    for (auto [index, role] : llvm::zip_equal(owners, roles))
      if (body.back().getOperand(index) == body.getArgument(index))
        role = Unchanged;
    if (!holdsEffects(test)) // A loop with a count does not run its test.
      findCounter();
    // `fori_loop` carries its index beside the counter of the `scan` that it becomes.
    for (auto [part, index] : llvm::enumerate(owners))
      if (count && countsUp(index))
        makeCounter(part);
    for (auto [index, role] : llvm::zip_equal(owners, roles))
      if (Operation *update = getUpdate(index);
          count && is(update, "dynamic_update_slice") && update->getNumOperands() > 2 &&
          update->getBlock() == &body && update->hasOneUse() &&
          update->getOperand(0) == body.getArgument(index) && body.getArgument(index).hasOneUse() &&
          test.getArgument(index).use_empty())
        role = Stacked;
  }

  bool isInvariant(Value value) {
    if (value.getParentBlock() != &test)
      return true;
    if (auto argument = dyn_cast<mlir::BlockArgument>(value))
      return body.back().getOperand(argument.getArgNumber()) ==
             body.getArgument(argument.getArgNumber());
    Operation *op = value.getDefiningOp();
    return op->getNumRegions() == 0 && !is(op, "rng") &&
           llvm::all_of(op->getOperands(), [&](Value operand) { return isInvariant(operand); });
  }

  /// Whether the value is one integer, to which each iteration adds 1.
  bool countsUp(size_t index) {
    Operation *sum = getUpdate(index);
    if (!is(sum, "add") || sum->getNumOperands() != 2 || !llvm::is_contained(owners, index))
      return false;
    const Tensor &first = node.inputs[getFirstPart(index)];
    return !isFloat(first.type) && first.type != Bool && first.getElementCount() == 1 &&
           llvm::is_contained(sum->getOperands(), body.getArgument(index)) &&
           llvm::any_of(sum->getOperands(), [](Value term) { return findSplat(term) == 1; });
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
    if (!countsUp(index))
      return;
    if (std::optional<Expr> end =
            node.getKnownValues().find(node.scope.lookUp(compare->getOperand(1))[0], 0))
      countUpTo(getFirstPart(index), *end);
  }

  Expected<Pass> runBody(ArrayRef<Tensor> current) {
    SmallVector<Operation *> updates;
    for (auto [part, role] : llvm::enumerate(roles))
      if (role == Stacked && getFirstPart(owners[part]) == part)
        updates.push_back(getUpdate(owners[part]));
    Pass pass;
    TENCAST_TRY(pass.values, node.scope.run(body, current, updates));
    TENCAST_CHECK(
        expect(getTypes(pass.values) == getTypes(current), "the body gives what it takes"));
    for (auto [value, before] : llvm::zip_equal(pass.values, current)) {
      TENCAST_TRY(value, node.conform(value, before.getShape(), "a carried value"));
    }
    for (Operation *update : updates) {
      Tensor start = node.scope.lookUp(update->getOperand(2))[0];
      for (const Tensor &row : node.scope.lookUp(update->getOperand(1)))
        pass.rows.push_back({row, node.getKnownValues().find(start, 0)});
    }
    return pass;
  }

  Node &node;
  mlir::Block &test;
  mlir::Block &body;
  SmallVector<size_t> owners; ///< For each tensor, the block argument of which it is a part.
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
      {"case", atLeast(0), lowerCase, 1, ComplexUse::Whole},
      {"if", 1, lowerIf, 2, ComplexUse::Whole},
      {"while", atLeast(0), [](Node &node) { return While(node).lower(); }, 2, ComplexUse::Whole},
      {"@shape_assertion", atLeast(0), lowerShapeAssertion},
  };
}

} // namespace tencast::stablehlo
