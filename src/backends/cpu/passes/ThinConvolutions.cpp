// Writes a convolution as a reduction of a map, over a padded copy with one plane for each channel.
#include "backends/cpu/passes/ThinConvolutions.h"

#include "graph/Action.h"
#include "graph/Builder.h"
#include "graph/Contraction.h"
#include "graph/Maps.h"
#include "passes/Bodies.h"

namespace tencast::cpu {

using namespace graph;

namespace {

/// A reduction loads an unaligned vector for each FMA, and so runs at about this fraction of a
/// tile's rate.
constexpr int64_t reductionSlowdown = 4;
/// With fewer terms in a sum, the copy would take much of the time that is saved.
constexpr int64_t minThinTerms = 3;

bool isThinConvolution(ConvOp conv, const Machine &machine, const SizeEstimator &likely) {
  Contraction shape(conv);
  Type element = conv.getType().getElementType();
  int64_t lanes = machine.vectorBytes / getByteWidth(element);
  return !element.isInteger() && !machine.isSmall() && !shape.taps.empty() &&
         conv.getStrides().back() == 1 && likely(shape.rows.back()) >= lanes &&
         likely(conv.getType().getShape().back()) <=
             std::max<int64_t>(lanes / reductionSlowdown, 1) &&
         likely(getShape(conv.getInput()).back()) < minHiddenChannels &&
         likely(product(shape.getSummedExtents())) >= minThinTerms;
}

/// `[N, C, spatial...]`, with the padding in it.
Value storePlanes(Builder &builder, ConvOp conv) {
  Value padded = padInMemory(conv);
  SmallVector<int64_t> order = llvm::to_vector(llvm::seq(getTensorType(padded).getRank()));
  std::rotate(order.begin() + 1, order.end() - 1, order.end());
  auto planes = builder.transpose(padded, order).getDefiningOp<MapOp>();
  inlineRead(getViewRead(planes));
  passes::inlineViews(planes);
  planes.setPinned(true);
  return planes;
}

} // namespace

bool reduceThinConvolution(ConvOp conv, const Machine &machine, const SizeEstimator &likely) {
  if (!isThinConvolution(conv, machine, likely) || !rewrite(conv, "reduce-thin-convolution"))
    return false;
  Builder builder(conv);
  Value planes = storePlanes(builder, conv);

  // The box is `[N, M, spatial..., window..., C / groups]`.
  ArrayRef<Expr> result = conv.getType().getShape();
  ArrayRef<Expr> summed = getShape(conv.getFilter()).drop_back();
  size_t rank = result.size();
  Exprs box(result);
  std::rotate(box.begin() + 1, box.end() - 1, box.end());
  llvm::append_range(box, summed);
  Expr groupColumns = floorDiv(result.back(), int64_t(conv.getGroups()));
  Value terms = builder.map(box, [&](Body &body) {
    ArrayRef<Expr> at = body.getPosition();
    Exprs inFilter(at.drop_front(rank));
    Exprs inPlanes{at[0], floorDiv(at[1], groupColumns) * summed.back() + at.back()};
    for (auto [output, tap, stride, dilation] :
         llvm::zip(at.drop_front(2), inFilter, conv.getStrides(), conv.getDilations()))
      inPlanes.push_back(output * stride + tap * dilation);
    inFilter.push_back(at[1]);
    Value input = body.read(planes, inPlanes);
    return body.op<arith::MulFOp>(input, body.read(conv.getFilter(), inFilter));
  });
  Value sums = builder.reduce<arith::AddFOp>(
      terms, llvm::to_vector(llvm::seq<int64_t>(int64_t(rank), std::ssize(box))),
      builder.getZeroAttr(conv.getType().getElementType()));
  conv.replaceAllUsesWith(builder.view(sums, result, [&](Exprs at) {
    std::rotate(at.begin() + 1, at.end() - 1, at.end());
    at.resize(box.size());
    return at;
  }));
  return true;
}

} // namespace tencast::cpu
