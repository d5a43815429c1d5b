// Emits the tree of a long sum. While a piece is summed, the total before it waits on the stack, so
// the piece has all the registers. A sum that turns out to have one piece never goes there.
#include "codegen/LongSums.h"

#include "codegen/Checkpoints.h"

namespace tencast::codegen {
namespace {

/// A few milliseconds' worth at most.
constexpr int64_t termsPerCheckpoint = 64;

mlir::VectorType getVectorType(Value vector) { return cast<mlir::VectorType>(vector.getType()); }

} // namespace

struct LongSums::Sum {
  ValueRange identities;
  Piece piece;
  Combine combine;
  SmallVector<int64_t> lengths; ///< Of a piece along each axis, or 0 for all of it.
};

Values LongSums::addEach(Emitter &e, ValueRange lhs, ValueRange rhs) {
  Values sums;
  for (auto [first, second] : llvm::zip_equal(lhs, rhs))
    sums.push_back(e.op<arith::AddFOp>(first, second));
  return sums;
}

Values LongSums::add(ArrayRef<Expr> extents, int64_t step, ValueRange identities, Piece piece,
                     Combine combine) {
  auto addFloats = [&](ValueRange lhs, ValueRange rhs) { return addEach(e, lhs, rhs); };
  Sum sum{identities, piece, combine ? combine : Combine(addFloats),
          SmallVector<int64_t>(extents.size())};
  int64_t allowed = maxSteps;
  for (size_t axis = extents.size(); axis-- > 0; step = 1) {
    int64_t most = std::max<int64_t>(extents[axis].getRange().max, 1);
    int64_t steps = llvm::divideCeilSigned(most, step);
    if (steps > allowed)
      sum.lengths[axis] = allowed * step;
    allowed = std::max<int64_t>(allowed / steps, 1);
  }
  return addAlong(sum, 0, Exprs(extents.size()), Exprs(extents));
}

Values LongSums::addAlong(const Sum &sum, size_t axis, Exprs starts, Exprs counts) {
  if (axis == counts.size())
    return sum.piece(starts, counts);
  int64_t length = sum.lengths[axis];
  if (length == 0)
    return addAlong(sum, axis + 1, starts, counts);

  Expr extent = counts[axis];
  Expr pieces = ceilDiv(extent, length);
  auto addPiece = [&](const Expr &index) {
    starts[axis] = index * length;
    counts[axis] = length == 1 ? 1 : minimum(length, extent - starts[axis]);
    return addAlong(sum, axis + 1, starts, counts);
  };
  if (pieces.getRange().max <= maxSteps)
    return addTerms(sum, pieces, addPiece);
  return addTerms(sum, ceilDiv(pieces, maxSteps), [&](const Expr &run) {
    return addTerms(sum, minimum(maxSteps, pieces - run * maxSteps), [&](const Expr &index) {
      return addPiece(e.define(run * maxSteps + index, pieces));
    });
  });
}

Values LongSums::addTerms(const Sum &sum, const Expr &count, Term term) {
  SmallVector<Buffer> places = getPlaces(sum.identities);
  auto forEachPlace = [&](llvm::function_ref<void(size_t, const Lanes &)> visit) {
    for (auto [index, identity] : llvm::enumerate(sum.identities)) {
      int64_t width = getVectorType(identity).getNumElements();
      visit(index, e.makeLanes(width, width));
    }
  };
  ++depth;
  Values total = e.loop(count, sum.identities, [&](const Expr &index, ValueRange) {
    Values sums = term(index);
    sums = e.when(index > 0, sums, [&] {
      Values earlier;
      forEachPlace([&](size_t at, const Lanes &all) {
        earlier.push_back(e.broadcast(e.load(places[at], all.getIndex(), all), all.width));
      });
      return sum.combine(earlier, sums);
    });
    return e.when(index < count - 1, sums, [&] {
      forEachPlace(
          [&](size_t at, const Lanes &all) { e.store(sums[at], places[at], all.getIndex(), all); });
      e.when(mod(index, termsPerCheckpoint) >= termsPerCheckpoint - 1,
             [&] { passCheckpoint(e, kernel.call); });
      return Values(sum.identities);
    });
  });
  --depth;
  return total;
}

SmallVector<Buffer> LongSums::getPlaces(ValueRange vectors) {
  SmallVector<int64_t> offsets{0};
  for (mlir::VectorType type : llvm::map_range(vectors, getVectorType)) {
    int64_t bytes = type.getNumElements() * graph::getByteWidth(type.getElementType());
    offsets.push_back(offsets.back() + int64_t(llvm::alignTo(bytes, sizeof(int64_t))));
  }
  stack.resize(std::max(stack.size(), depth + 1));
  if (provablyLess(stack[depth].readable, offsets.back()))
    stack[depth] = e.allocate(e.getI8Type(), offsets.back());
  SmallVector<Buffer> places;
  for (auto [vector, offset] : llvm::zip_first(vectors, offsets))
    places.push_back({e.getAddress(stack[depth], offset), getVectorType(vector).getElementType()});
  return places;
}

} // namespace tencast::codegen
