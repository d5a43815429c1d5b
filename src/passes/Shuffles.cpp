// Finds the runs of channels behind a view, and gives them an axis of their own.
#include "passes/Shuffles.h"

#include "graph/Action.h"
#include "graph/Builder.h"
#include "graph/Contraction.h"
#include "graph/Maps.h"
#include "passes/Bodies.h"

namespace tencast::passes {

using namespace graph;

namespace {

constexpr int64_t maxChannelRuns = 8;
/// A shorter run would spend its time on starting its loop.
constexpr int64_t minRunChannels = 16;

/// `[..., run, channel in run]` to `[..., channel]`, at `axis`.
Exprs interleave(Exprs at, size_t axis, int64_t runs) {
  at[axis] += at[axis + 1] * runs;
  at.erase(at.begin() + axis + 1);
  return at;
}

Exprs separate(ArrayRef<Expr> shape, size_t axis, int64_t runs) {
  Exprs separated(shape);
  separated[axis] = floorDiv(shape[axis], runs);
  separated.insert(separated.begin() + axis, runs);
  return separated;
}

std::optional<int64_t> countRuns(ReadOp view, ArrayRef<Expr> shape) {
  size_t axis = shape.size() - 1;
  int64_t channels = shape.back().getConstantTerm();
  for (int64_t runs = 2; runs <= std::min(maxChannelRuns, channels / minRunChannels); ++runs) {
    if (channels % runs != 0)
      continue;
    Expr offset = getDenseOffset(view).compose(
        interleave(getIndices(separate(shape, axis, runs)), axis, runs));
    if (offset.getStride(int64_t(axis) + 1) == Expr(1) && offset.getStride(int64_t(axis)))
      return runs;
  }
  return std::nullopt;
}

} // namespace

Value convolveUnshuffled(ConvOp conv) {
  Contraction shape(conv);
  ReadOp view = getViewRead(conv.getInput().getDefiningOp());
  ArrayRef<Expr> input = getShape(conv.getInput());
  if (!view || conv.getGroups() != 1 || product(shape.taps) != 1 || !shape.lhsGuards.empty() ||
      !isa<mlir::FloatType>(view.getType()))
    return nullptr;
  std::optional<int64_t> runs = countRuns(view, input);
  if (!runs || !rewrite(conv, "unshuffle"))
    return nullptr;

  Builder builder(conv);
  auto viewRuns = [&](Value tensor, size_t axis) {
    return collapseViews(
        builder.view(tensor, separate(getShape(tensor), axis, *runs),
                     [&](const Exprs &at) { return interleave(at, axis, *runs); }));
  };
  ConvWindow window{SmallVector<int64_t>(conv.getStrides()),
                    SmallVector<int64_t>(conv.getDilations()), Exprs(conv.getPadding()), 1,
                    conv.getDirect()};
  window.strides.push_back(1);
  window.dilations.push_back(1);
  window.padding.push_back(0);
  Exprs outputs(ArrayRef(shape.rows).drop_front());
  outputs.push_back(1);
  Value sums = builder.conv(viewRuns(conv.getInput(), input.size() - 1),
                            viewRuns(conv.getFilter(), input.size() - 2), window, outputs);
  return builder.reshape(sums, conv.getType().getShape());
}

} // namespace tencast::passes
