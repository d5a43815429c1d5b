// Mixes bits, and reads fields of them, which may span several words.
#include "import/Bits.h"

#include "import/TensorBuilder.h"

#include <numeric>

namespace tencast::importer {

Scalar mixBits(Point &point, Scalar bits) {
  auto constant = [&](uint64_t value) { return point.index(int64_t(value), ElementType::UInt64); };
  bits = (bits ^ (bits >> 30)) * constant(0xbf58476d1ce4e5b9);
  bits = (bits ^ (bits >> 27)) * constant(0x94d049bb133111eb);
  return bits ^ (bits >> 31);
}

Scalar readField(Point &point, const Tensor &words, ArrayRef<Expr> at, int64_t axis,
                 int64_t width) {
  int64_t wordBits = getInfo(words.type).bits;
  ElementType type = width <= wordBits ? words.type : ElementType::UInt64;
  Expr first = floorDiv(at[axis] * width, wordBits);
  Expr skipped = mod(at[axis] * width, wordBits);
  Scalar field = point.read(words, replace(at, axis, first)).to(type) >> point.index(skipped, type);

  int64_t reach = wordBits - std::gcd(wordBits, width) + width;
  for (int64_t next = 1; next * wordBits < reach; ++next) {
    Scalar word = point.read(words, replace(at, axis, first + next),
                             words.getExtent(axis) - 1 - first - next);
    field = field | (word.to(type) << point.index(next * wordBits - skipped, type));
  }
  return keepBits(field, width);
}

Value unpackFields(graph::Builder &builder, Value packed, ArrayRef<Expr> shape, int64_t bits) {
  return builder.map(shape, [&](graph::Body &body) {
    Point point(body);
    Expr offset = getOffset(point.getPosition(), getDenseStrides(shape));
    return readField(point, {packed, ElementType::UInt8}, offset, 0, bits).getValue();
  });
}

} // namespace tencast::importer
