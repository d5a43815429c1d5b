// Pack and Unpack: small codes are the digits of groups, and groups are fields of bits in words.
#include "import/onnx/PackingOps.h"

#include "import/Bits.h"

#include <numeric>

namespace tencast::onnx {
namespace {

struct Packing {
  Ints powers; ///< The weight of each digit of a group.
  int64_t radix;
  int64_t width; ///< The bits that a group takes.

  static Expected<Packing> read(Node &node) {
    bool hasBits = node.has("bits");
    if (hasBits == node.has("radix") || hasBits == node.has("group_size"))
      return makeError("it needs either 'bits', or both 'radix' and 'group_size'");
    TENCAST_TRY(int64_t base, node.getCount(hasBits ? "bits" : "radix", 0, hasBits ? 1 : 2));
    TENCAST_TRY(int64_t groupSize, node.getCount("group_size", 1));
    if (base > (hasBits ? 8 : 256))
      return makeError("its codes do not fit in 8 bits");
    Packing packing{.radix = hasBits ? int64_t(1) << base : base};
    int64_t power = 1;
    for (int64_t digit = 0; digit < groupSize; ++digit) {
      packing.powers.push_back(power);
      if (llvm::MulOverflow(power, packing.radix, power))
        return makeError("a group of {0} codes does not fit in 63 bits", groupSize);
    }
    packing.width = llvm::Log2_64_Ceil(power);
    return packing;
  }

  int64_t getGroupSize() const { return std::ssize(powers); }
  Expr countWords(const Expr &codes, ElementType word) const {
    return ceilDiv(ceilDiv(codes, getGroupSize()) * width, getInfo(word).bits);
  }
  ElementType getGroupType() const {
    return width <= 32 ? ElementType::UInt32 : ElementType::UInt64;
  }
};

Error checkWord(ElementType type) {
  if (type != ElementType::UInt8 && type != ElementType::UInt32)
    return makeError("packed words must be uint8 or uint32, not {0}", getInfo(type).name);
  return Error::success();
}

} // namespace

Expected<Tensor> lowerPack(Node &node) {
  Tensor x = node.getInput(0);
  TENCAST_CHECK(checkBytes(x));
  TENCAST_TRY(Packing packing, Packing::read(node));
  TENCAST_TRY(int64_t axis, node.getAxis(-1, x.getRank()));
  TENCAST_TRY(ElementType word, node.getType("output_type", ElementType::UInt8));
  TENCAST_CHECK(checkWord(word));
  Expr count = x.getExtent(axis);
  int64_t groupSize = packing.getGroupSize();
  ElementType type = packing.getGroupType();

  Tensor groups = node.map(replace(x.getShape(), axis, ceilDiv(count, groupSize)), [&](Point &at) {
    Scalar group = at.constant(type, 0);
    for (int64_t digit : llvm::reverse(llvm::seq(groupSize))) {
      Expr index = at[axis] * groupSize + digit;
      Scalar code = at.read(x, replace(at.getPosition(), axis, index), count - 1 - index);
      group = group * static_cast<double>(packing.radix) + code.to(type);
    }
    return group;
  });

  int64_t wordBits = getInfo(word).bits;
  int64_t reach = packing.width - std::gcd(wordBits, packing.width) + wordBits;
  return node.map(replace(x.getShape(), axis, packing.countWords(count, word)), [&](Point &at) {
    Expr first = floorDiv(at[axis] * wordBits, packing.width);
    Expr skipped = mod(at[axis] * wordBits, packing.width);
    auto readGroup = [&](const Expr &index) {
      return at.read(groups, replace(at.getPosition(), axis, index),
                     groups.getExtent(axis) - 1 - index);
    };
    Scalar bits = readGroup(first) >> at.index(skipped, type);
    for (int64_t next = 1; next * packing.width < reach; ++next)
      bits = bits | (readGroup(first + next) << at.index(next * packing.width - skipped, type));
    return bits.to(word);
  });
}

Expected<Tensor> lowerUnpack(Node &node) {
  Tensor x = node.getInput(0);
  TENCAST_CHECK(checkWord(x.type));
  TENCAST_TRY(Packing packing, Packing::read(node));
  TENCAST_TRY(int64_t axis, node.getAxis(-1, x.getRank()));
  // The words bound the count, so a bundle needs no bound from its user.
  Expr most =
      floorDiv(x.getExtent(axis) * getInfo(x.type).bits, packing.width) * packing.getGroupSize();
  Tensor given = node.getInput(1);
  if (given.getElementCount() != 1)
    return makeError("'count' must have one element");
  Expr count = node.defineSize(given, "count", most);
  TENCAST_CHECK(checkShape(replace(x.getShape(), axis, count)));
  TENCAST_TRY(x, node.conform(x, replace(x.getShape(), axis, packing.countWords(count, x.type)),
                              "for a count of " + count.str() + ", the input"));

  int64_t groupSize = packing.getGroupSize();
  ElementType type = packing.getGroupType();
  Tensor powers = makeTable(node, type, packing.powers);
  return node.map(replace(x.getShape(), axis, count), [&](Point &at) {
    Exprs field = replace(at.getPosition(), axis, floorDiv(at[axis], groupSize));
    Scalar code = readField(at, x, field, axis, packing.width);
    if (groupSize > 1)
      code = code.to(type) / at.read(powers, mod(at[axis], groupSize)) %
             static_cast<double>(packing.radix);
    return code.to(ElementType::UInt8);
  });
}

} // namespace tencast::onnx
