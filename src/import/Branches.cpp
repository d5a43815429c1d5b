// Finds the types that stand for the results of either branch.
#include "import/Branches.h"

#include "import/Unrounded.h"

namespace tencast::importer {

/// Where one side leaves 16-bit floats unrounded, so must the other.
static void matchRounding(Context &context, BranchBody &side, const BranchBody &other) {
  context.emitInto(side.region.front(), [&] {
    for (auto [own, theirs] : llvm::zip_equal(side.yielded, other.yielded))
      if (isUnrounded(theirs))
        own = holdUnrounded(context.builder, own);
  });
}

Tensors joinBranches(TensorBuilder &node, const Tensor &condition, size_t outerDims,
                     BranchBody &first, BranchBody &second) {
  Context &context = node.getContext();
  matchRounding(context, first, second);
  matchRounding(context, second, first);

  // Extents that differ alike share a dimension.
  SmallVector<std::pair<Expr, Expr>> choices;
  Exprs dims;
  SmallVector<Type> types;
  for (auto [lhs, rhs] : llvm::zip_equal(first.yielded, second.yielded)) {
    Exprs shape(lhs.getShape());
    for (auto [extent, other] : llvm::zip_equal(shape, rhs.getShape())) {
      if (extent == other && !context.computed.areUsedBy(extent, outerDims))
        continue;
      size_t dim = llvm::find(choices, std::pair(extent, other)) - choices.begin();
      if (dim == choices.size()) {
        choices.emplace_back(extent, other);
        dims.push_back(context.makeDim(node.getName() + ":extent",
                                       maximum(extent, other).getRange().max, condition.value));
      }
      extent = dims[dim];
    }
    types.push_back(graph::TensorType::get(shape, graph::getElementType(lhs.value)));
  }

  auto op = graph::IfOp::create(context.builder, types, condition.value, ArrayRef<Expr>(dims));
  for (auto [side, region] : llvm::zip_equal(std::array{&first, &second}, op->getRegions())) {
    context.emitInto(side->region.front(), [&] {
      graph::YieldOp::create(context.builder,
                             llvm::map_to_vector(side->yielded, std::mem_fn(&Tensor::value)));
    });
    region.takeBody(side->region);
  }
  Tensors results = first.yielded;
  for (auto [result, value] : llvm::zip_equal(results, op.getResults()))
    result.value = value;
  return results;
}

Expected<Tensors> branch(TensorBuilder &node, const Tensor &condition, Branch first,
                         Branch second) {
  if (std::optional<Expr> known = node.getKnownValues().find(condition, 0);
      known && known->isConstant())
    return *known == 0 ? second() : first();
  Context &context = node.getContext();
  size_t outerDims = context.computed.size();
  std::array<BranchBody, 2> sides;
  for (auto [side, emit] : llvm::zip_equal(sides, std::array{first, second})) {
    TENCAST_TRY(side.yielded, context.emitInto(side.region.emplaceBlock(), emit));
  }
  auto areAlike = [](const Tensor &lhs, const Tensor &rhs) {
    return lhs.type == rhs.type && lhs.getRank() == rhs.getRank();
  };
  if (!llvm::all_of_zip(sides[0].yielded, sides[1].yielded, areAlike))
    return context.askToFix("its branches give results of different types or ranks, so the "
                            "condition must be known while compiling",
                            condition.value);
  // What both give comes from outside, and need not be copied.
  Tensors results = std::exchange(sides[0].yielded, {});
  Tensors others = std::exchange(sides[1].yielded, {});
  SmallVector<Tensor *> differing;
  for (auto [result, other] : llvm::zip_equal(results, others)) {
    if (result.value == other.value)
      continue;
    sides[0].yielded.push_back(result);
    sides[1].yielded.push_back(other);
    differing.push_back(&result);
  }
  Tensors joined = joinBranches(node, condition, outerDims, sides[0], sides[1]);
  for (auto [result, value] : llvm::zip_equal(differing, joined))
    *result = value;
  return results;
}

} // namespace tencast::importer
