// Random numbers. The generators are those of Salmon and others, "Parallel random numbers: as easy
// as 1, 2, 3", with their counters and words laid out as XLA has them.
#include "import/Bits.h"
#include "import/stablehlo/Scalars.h"

#include <numbers>

namespace tencast::stablehlo {
namespace {

using enum ElementType;

Scalars split(const Scalar &x) { return {x.to(UInt32), (x >> 32).to(UInt32)}; }

Scalar unite(const Scalar &low, const Scalar &high) {
  Scalar upper = high.to(UInt64) << 32;
  return upper | low.to(UInt64);
}

/// The key and the counter have two words each.
Scalars runThreefry(Scalars keys, Scalars x) {
  constexpr std::array rotations{13, 15, 26, 6, 17, 29, 16, 24};
  keys.push_back(keys[0] ^ keys[1] ^ 0x1BD11BDA);
  for (int round = 0; round <= 20; ++round) {
    if (int turn = round / 4; round % 4 == 0) {
      x[0] = x[0] + keys[turn % 3];
      x[1] = x[1] + keys[(turn + 1) % 3] + turn;
    }
    if (round == 20)
      break;
    x[0] = x[0] + x[1];
    Scalar high = x[1] << rotations[round % 8];
    x[1] = (high | (x[1] >> (32 - rotations[round % 8]))) ^ x[0];
  }
  return x;
}

Scalars runPhilox(const Scalar &key, const Scalar &low, const Scalar &high) {
  Scalars keys = split(key);
  Scalars x = split(low);
  llvm::append_range(x, split(high));
  for (int round = 0; round < 10; ++round) {
    Scalars first = split(x[0].to(UInt64) * 0xD2511F53);
    Scalars second = split(x[2].to(UInt64) * 0xCD9E8D57);
    x = {second[1] ^ x[1] ^ keys[0], second[0], first[1] ^ x[3] ^ keys[1], first[0]};
    keys = {keys[0] + 0x9E3779B9, keys[1] + 0xBB67AE85};
  }
  return x;
}

/// The word that `index` names, of a list.
Scalar pick(Point &at, ArrayRef<Scalar> words, const Expr &index) {
  Scalar word = words.front();
  for (int64_t later = 1; later < std::ssize(words); ++later)
    word = select(at.within(index - later), words[later], word);
  return word;
}

/// Threefry's two words are neighbours along the first even axis, or else along the longest.
Expected<int64_t> findPairedAxis(ArrayRef<Expr> shape) {
  if (!llvm::all_of(shape, std::mem_fn(&Expr::isConstant)))
    return needsFixedDims("the layout of Threefry's bits depends on the extents");
  const Expr *even = llvm::find_if(shape, [](const Expr &extent) { return mod(extent, 2) == 0; });
  return (even != shape.end() ? even : llvm::max_element(shape, provablyLess)) - shape.begin();
}

Expected<Tensors> lowerBitGenerator(Node &node) {
  Tensor state = node.inputs[0];
  bool isThreefry = readEnum(node.op, "rng_algorithm") == "THREE_FRY";
  TENCAST_CHECK(
      expect(state.type == UInt64 &&
                 (state.getShape() == ArrayRef<Expr>(2) || state.getShape() == ArrayRef<Expr>(3)) &&
                 node.op->getNumResults() == 2 &&
                 isa<mlir::RankedTensorType>(node.op->getResult(1).getType()),
             "the state is two or three uint64"));
  ArrayRef<int64_t> declared = cast<mlir::ShapedType>(node.op->getResult(1).getType()).getShape();
  Exprs wanted = llvm::map_to_vector<4>(
      declared, [](int64_t extent) { return Expr(std::max<int64_t>(extent, -1)); });
  if (node.inputs.size() > 1) {
    TENCAST_TRY(wanted, node.getSizes(node.inputs[1], std::ssize(declared)));
  }
  TENCAST_CHECK(checkShape(wanted));
  Exprs shape = wanted.empty() ? Exprs{1} : wanted;
  ElementType type = node.getResultType(1);
  bool isWide = getInfo(type).bits == 64;
  int64_t perCounter = (isThreefry ? 2 : 4) / (isWide ? 2 : 1);
  int64_t axis = 0;
  if (isThreefry && !isWide) {
    TENCAST_TRY(axis, findPairedAxis(shape));
  }
  Exprs counted = isThreefry ? replace(shape, axis, ceilDiv(shape[axis], perCounter))
                             : Exprs{ceilDiv(product(shape), perCounter)};

  // Philox's counter has 128 bits. In a state of two, the key serves as the upper half.
  auto advance = [&](Point &at, const Expr &steps) {
    Scalar start = at.read(state, Expr(1));
    Scalar low = start + at.index(steps, UInt64);
    Scalar high = at.read(state, Expr(state.getExtent(0) == 3 ? 2 : 0));
    return Scalars{low, isThreefry ? high : high + (low < start).to(UInt64)};
  };
  Tensor bits = node.map(shape, [&](Point &at) {
    Expr place = isThreefry ? at[axis] : getOffset(at.getPosition(), getDenseStrides(shape));
    Expr group = floorDiv(place, perCounter);
    Scalars counter = advance(
        at, isThreefry ? getOffset(replace(at.getPosition(), axis, group), getDenseStrides(counted))
                       : group);
    Scalar key = at.read(state, Expr(0));
    Scalars words = isThreefry ? runThreefry(split(key), split(counter[0]))
                               : runPhilox(key, counter[0], counter[1]);
    for (int64_t pair = 0; isWide && pair < perCounter; ++pair)
      words[pair] = unite(words[2 * pair], words[2 * pair + 1]);
    Scalar word = pick(at, ArrayRef(words).take_front(perCounter), mod(place, perCounter));
    return word.to(getUnsignedType(getInfo(type).bits)).bitcast(type);
  });
  Tensor next = node.map(state.getShape(), [&](Point &at) {
    Scalars words = advance(at, product(counted));
    words.insert(words.begin(), at.read(state, Expr(0)));
    return pick(at, words, at[0]);
  });
  return Tensors{next, node.reshape(bits, wanted)};
}

Expected<Tensor> lowerRng(Node &node) {
  ElementType type = node.getResultType();
  bool isNormal = readEnum(node.op, "rng_distribution") == "NORMAL";
  TENCAST_CHECK(expect(node.inputs[0].getRank() + node.inputs[1].getRank() == 0 &&
                           (isFloat(type) || !isNormal),
                       "two scalar parameters"));
  TENCAST_TRY(Exprs shape, node.getSizes(node.inputs[2], std::ssize(node.getResultShape())));
  TENCAST_CHECK(checkShape(shape));
  Tensor key = node.drawKey(std::nullopt);
  return node.map(shape, [&](Point &at) {
    Scalar bits = at.read(key);
    bits =
        mixBits(at, bits + at.index(getOffset(at.getPosition(), getDenseStrides(shape)), UInt64));
    ElementType wide = isFloat(type) ? Float64 : UInt64;
    Scalar a = at.read(node.inputs[0]).to(wide);
    Scalar b = at.read(node.inputs[1]).to(wide);
    if (!isFloat(type))
      return (a + bits % (b - a)).to(type);
    Scalar fraction = (bits >> 11).to(wide) * 0x1p-53;
    if (!isNormal) {
      // Rounding must not reach the upper end.
      Scalar y = (a + fraction * (b - a)).to(type).to(wide);
      return select(y < b, y, a).to(type);
    }
    Scalar radius = sqrt(-2 * log(1 - fraction));
    Scalar angle = (mixBits(at, bits) >> 11).to(wide) * (0x1p-52 * std::numbers::pi);
    radius = radius * angle.apply<math::CosOp>();
    return (a + b * radius).to(type);
  });
}

/// JAX's `threefry2x32`, as python/tencast/_lowering.py writes it: two words of a key, and two of a
/// counter. One map gives both results, so that the rounds are not repeated.
Expected<Tensors> lowerThreefry(Node &node) {
  Tensors words = node.inputs;
  for (Tensor &word : words) {
    TENCAST_CHECK(expect(word.type == UInt32, "each word is a uint32"));
    TENCAST_TRY(word, node.conform(word, node.inputs[0].getShape(), "a word"));
  }
  Tensor both = node.map(words[0].getShape(), [&](Point &at) {
    Scalars x =
        runThreefry({at.read(words[0]), at.read(words[1])}, {at.read(words[2]), at.read(words[3])});
    return unite(x[0], x[1]);
  });
  Tensors results;
  for (size_t word : {0, 1})
    results.push_back(
        node.map(both.getShape(), [&](Point &at) { return split(at.read(both))[word]; }));
  return results;
}

} // namespace

Operators getRandomOperators() {
  return {
      {"rng", 3, single(lowerRng)},
      {"rng_bit_generator", 1, lowerBitGenerator},
      {"@stablehlo.dynamic_rng_bit_generator", 2, lowerBitGenerator},
      {"@tencast.threefry", 4, lowerThreefry},
  };
}

} // namespace tencast::stablehlo
