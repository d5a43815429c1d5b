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
         likely(shape.rows.back()) >= lanes &&
         likely(conv.getType().getShape().back()) <=
             std::max<int64_t>(lanes / reductionSlowdown, 1) &&
         likely(getShape(conv.getInput()).back()) < minHiddenChannels &&
         likely(product(shape.getSummedExtents())) >= minThinTerms;
}

/// `[N, C, spatial..., stride, length]`, with the padding in it. The last axis is dealt out to one
/// line for each phase of its stride, so that neighbouring outputs read neighbouring inputs.
Value storePlanes(Builder &builder, ConvOp conv) {
  Value padded = padInMemory(conv);
  int64_t stride = conv.getStrides().back();
  Exprs shape(getShape(padded));
  std::rotate(shape.begin() + 1, shape.end() - 1, shape.end());
  Expr length = std::exchange(shape.back(), stride);
  shape.push_back(ceilDiv(length, stride));
  auto read = [&](Body &body) {
    Exprs at = body.getPosition();
    Expr place = at.pop_back_val() * stride;
    place = at.back() += place;
    std::rotate(at.begin() + 1, at.begin() + 2, at.end());
    return body.read(padded, at, getBoundsGuards(place, length));
  };
  auto planes = builder.map(shape, read).getDefiningOp<MapOp>();
  if (ReadOp copy = getReads(planes).front(); canInline(copy))
    inlineRead(copy);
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
    Expr place = inPlanes.pop_back_val();
    inPlanes.append(
        {mod(place, conv.getStrides().back()), floorDiv(place, conv.getStrides().back())});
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
