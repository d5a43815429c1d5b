// If. A condition that is known leaves only the branch that is taken.
#include "import/Blockers.h"
#include "import/Branches.h"
#include "import/onnx/FlowNode.h"
#include "tencast.h"

namespace tencast::onnx {
namespace {

constexpr std::array<StringRef, 2> branchNames = {"then_branch", "else_branch"};

class BranchBuilder {
public:
  BranchBuilder(FlowNode &flow, const Tensor &condition)
      : flow(flow), node(flow.node), context(node.getContext()), condition(condition),
        outerDims(context.computed.size()) {}

  Expected<Items> build() {
    for (size_t side : {0, 1}) {
      TENCAST_TRY(sides[side].graph, node.getGraph(branchNames[side]));
    }
    if (std::optional<bool> viable = flow.viableCondition) {
      node.assertEach(
          condition, [&](Point &, Scalar holds) { return *viable ? holds : ~holds; },
          TENCAST_BAD_DIMENSION,
          "its " + branchNames[*viable] + " gives a rank that the nodes after it cannot take");
      return inlineSide(!*viable);
    }
    if (node.isKnown(condition)) {
      TENCAST_TRY(Expr known, node.getExpr(condition, "cond"));
      if (known.isConstant())
        return inlineSide(known == 0 ? 1 : 0);
    }

    std::array<Error, 2> errors = {importSide(sides[0]), importSide(sides[1])};
    // A branch is often there to keep these very shapes from the other. Taking that one then fails.
    for (size_t side : {0, 1}) {
      if (!errors[1 - side] && Blocked::isOnlyByShapes(errors[side])) {
        node.assertEach(
            condition, [&](Point &, Scalar holds) { return side == 0 ? ~holds : holds; },
            TENCAST_BAD_DIMENSION,
            "its " + branchNames[side] + " cannot run: " + toString(std::move(errors[side])));
        return hoist(sides[1 - side]);
      }
    }
    TENCAST_CHECK(llvm::joinErrors(std::move(errors[0]), std::move(errors[1])));
    return join();
  }

private:
  struct Side : BranchBody {
    const proto::GraphProto *graph = nullptr;
    Items results;
  };

  Expected<Items> inlineSide(size_t side) {
    TENCAST_TRY(Items results, flow.importOutputs(*sides[side].graph, {}, flow.isUsed));
    if (results.size() != node.getOutputs().size())
      return makeError("it has {0} outputs, but its {1} has {2}", node.getOutputs().size(),
                       branchNames[side], results.size());
    return results;
  }

  Error importSide(Side &side) {
    size_t earlierDims = context.computed.size();
    Error error = context.emitInto(side.region.emplaceBlock(), [&] {
      return inlineSide(&side - sides.data()).moveInto(side.results);
    });
    if (error)
      context.computed.truncate(earlierDims);
    return error;
  }

  /// Moves a side's ops to the insertion point. Importing it again would double the work with each
  /// level of nesting.
  Items hoist(Side &side) {
    for (Operation &op : llvm::make_early_inc_range(side.region.front())) {
      op.remove();
      context.builder.insert(&op);
      // As `fold` does, to keep later searches shallow.
      for (Value result : op.getResults())
        if (Type element = graph::getElementType(result); element.isInteger())
          context.known.find({result, graph::getStorageType(element)}, 0);
        else
          context.known.getDependence(result);
    }
    return side.results;
  }

  Error makeMismatch(size_t index, StringRef how) const {
    Error error =
        context.askToFix("its branches give output " + llvm::Twine(index) + " different " + how +
                             ", so 'cond' must be known while compiling",
                         condition.value);
    if (how != "ranks" || error.isA<NeedsFixedDims>())
      return error;
    return llvm::make_error<RanksDiffer>(toString(std::move(error)));
  }

  /// Yields an output as tensors. Returns the shape of a sequence that had to be padded.
  Expected<std::optional<SequenceShape>> flatten(size_t index) {
    const Item &first = sides[0].results[index];
    const Item &second = sides[1].results[index];
    if (bool(first.tensor) != bool(second.tensor) || bool(first.sequence) != bool(second.sequence))
      return makeMismatch(index, "kinds");
    if (first.holdsStrings != second.holdsStrings)
      return makeMismatch(index, "types");
    std::optional<SequenceShape> shape;
    if (first.sequence && (first.sequence->front || second.sequence->front ||
                           first.sequence->back.size() != second.sequence->back.size()))
      for (const Item *item : {&first, &second})
        TENCAST_CHECK(includeShape(shape, *item->sequence));

    if (shape)
      forgetInnerExtents(*shape, context.computed, outerDims);

    size_t start = sides[0].yielded.size();
    for (Side &side : sides) {
      const Item &item = side.results[index];
      context.emitInto(side.region.front(), [&] {
        if (item.tensor)
          side.yielded.push_back(item.tensor);
        else if (item.sequence)
          llvm::append_range(side.yielded, shape ? getParts(pad(node, *item.sequence, *shape))
                                                 : item.sequence->back);
      });
    }
    for (auto [lhs, rhs] : llvm::drop_begin(llvm::zip(sides[0].yielded, sides[1].yielded), start))
      if (lhs.type != rhs.type || lhs.getRank() != rhs.getRank())
        return makeMismatch(index, lhs.type != rhs.type ? "types" : "ranks");
    return shape;
  }

  /// What a side yields in the place of an optional's element. It has the shapes of the other
  /// side's, as far as those mean anything here.
  Item makeStandIn(Item other) {
    auto replace = [&](Tensor &tensor) {
      SequenceShape known(tensor.getShape().begin(), tensor.getShape().end());
      forgetInnerExtents(known, context.computed, outerDims);
      Exprs shape;
      for (const std::optional<Expr> &extent : known)
        shape.push_back(extent.value_or(0));
      tensor = node.fill(shape, tensor.type, 0);
    };
    if (other.tensor) {
      replace(other.tensor);
    } else if (other.sequence) {
      other.sequence->front.reset();
      llvm::for_each(other.sequence->back, replace);
    }
    return other;
  }

  /// Gives both sides one more result for each optional that may have no element: whether it has.
  /// Returns the indices of those optionals.
  SmallVector<size_t> addPresenceFlags() {
    SmallVector<size_t> optionals;
    for (size_t index = 0; index < node.getOutputs().size(); ++index) {
      std::array<Item, 2> items = {sides[0].results[index], sides[1].results[index]};
      if (bool(items[0]) == bool(items[1]) && !items[0].isPresent && !items[1].isPresent)
        continue;
      optionals.push_back(index);
      for (size_t side : {0, 1}) {
        context.emitInto(sides[side].region.front(), [&] {
          const Item &item = items[side];
          if (!item)
            sides[side].results[index] = makeStandIn(items[1 - side]);
          sides[side].results.push_back({getPresence(node, item)});
        });
      }
    }
    return optionals;
  }

  Expected<Items> join() {
    SmallVector<size_t> optionals = addPresenceFlags();
    SmallVector<std::optional<SequenceShape>> shapes;
    for (size_t index = 0; index < sides[0].results.size(); ++index) {
      TENCAST_TRY(shapes.emplace_back(), flatten(index));
    }
    Tensors results = joinBranches(node, condition, outerDims, sides[0], sides[1]);
    ArrayRef<Tensor> rest = results;
    Items items = sides[0].results;
    for (auto [item, shape] : llvm::zip_equal(items, shapes)) {
      if (shape)
        item.sequence = takeParts(rest, *shape);
      else if (item.sequence)
        llvm::for_each(item.sequence->back, [&](Tensor &tensor) { tensor = rest.consume_front(); });
      else if (item.tensor)
        item.tensor = rest.consume_front();
    }
    for (size_t index : llvm::reverse(optionals))
      items[index].isPresent = items.pop_back_val().tensor;
    return items;
  }

  FlowNode &flow;
  Node &node;
  Context &context;
  Tensor condition;
  size_t outerDims;
  std::array<Side, 2> sides;
};

Expected<Items> lowerIf(FlowNode &flow) {
  Tensor condition = flow.node.getInput(0);
  if (!condition || condition.type != ElementType::Bool)
    return makeError("the condition must be one bool");
  TENCAST_CHECK(
      flow.node.requireEqual(condition.getElementCount(), 1, "the condition must be one bool"));
  return BranchBuilder(flow, flow.node.map({}, [&](Point &at) { return at.readOnly(condition); }))
      .build();
}

} // namespace

FlowOperators getBranchOperators() { return {{"If", lowerIf}}; }

} // namespace tencast::onnx
