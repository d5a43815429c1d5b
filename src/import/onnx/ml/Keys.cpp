// A subtraction, a table or hashing, as the keys allow.
#include "import/onnx/ml/Keys.h"

#include "import/Bits.h"
#include "import/Constants.h"

#include <map>
#include <numeric>

namespace tencast::onnx {
namespace {

/// A table may have this many slots for each key. It then takes at most twice the bytes that
/// hashing does, and one read in place of six.
constexpr uint64_t maxSlotsPerKey = 8;
/// Or this many in all, which fill one page.
constexpr uint64_t smallTableSlots = 1024;

using KeyPositions = std::map<int64_t, int32_t>;

/// `find` gets the distance of an element from the least key, if it is not above the greatest.
Tensor findInRange(TensorBuilder &e, const Tensor &x, const KeyPositions &positions, int64_t absent,
                   llvm::function_ref<Scalar(Point &, Scalar)> find) {
  return e.map(x.getShape(), [&](Point &at) {
    auto makeKey = [&](int64_t key) {
      return at.constant(x.type,
                         e.getBuilder().getIntegerAttr(graph::getElementType(x.value), key));
    };
    Scalar element = at.read(x);
    Scalar least = makeKey(positions.begin()->first);
    Scalar isAbove = element >= least;
    Scalar isInside = isAbove & (element <= makeKey(positions.rbegin()->first));
    Scalar distance = (select(isInside, element, least) - least).to(ElementType::Int32);
    return select(isInside, find(at, distance), double(absent));
  });
}

/// Multiplying by an odd number permutes the integers of a width, so equal hashes mean equal keys.
/// The hashes are sorted, a directory says where those with given leading bits start, and a binary
/// search covers the longest such run. Keys that collide then only make that search longer.
template <typename Hash>
Tensor searchKeys(TensorBuilder &e, const Tensor &x, const KeyPositions &positions,
                  int64_t absent) {
  constexpr int hashBits = std::numeric_limits<Hash>::digits;
  constexpr Hash goldenRatio = Hash(0x9E3779B97F4A7C15 >> (64 - hashBits)) | 1;
  constexpr ElementType hashType = hashBits == 32 ? ElementType::UInt32 : ElementType::UInt64;
  std::map<Hash, int32_t> entries;
  for (auto [key, position] : positions)
    entries[Hash(key) * goldenRatio] = position;
  int shift = hashBits - int(llvm::Log2_64_Ceil(2 * entries.size()));
  std::vector<int32_t> starts(size_t(1) << (hashBits - shift));
  for (Hash hash : llvm::make_first_range(entries))
    ++starts[hash >> shift];
  unsigned longestRun = *llvm::max_element(starts);
  std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), 0);

  Tensor directory = makeConstant<int32_t>(e, starts);
  Tensor hashes =
      makeConstant<std::make_signed_t<Hash>>(e, llvm::to_vector(llvm::make_first_range(entries)));
  hashes.type = hashType;
  Tensor order = makeConstant<int32_t>(e, llvm::to_vector(llvm::make_second_range(entries)));
  auto factor = e.getBuilder().getIntegerAttr(graph::getElementType(x.value),
                                              llvm::APInt(hashBits, goldenRatio));
  return e.map(x.getShape(), [&](Point &at) {
    // A place past the end reads the last entry.
    auto read = [&](const Tensor &list, Scalar place) {
      return at.gather(list, Expr(0), 0, place);
    };
    Scalar element = at.read(x).bitcast(hashType);
    Scalar hash = element * at.constant(hashType, factor);
    Scalar place = read(directory, hash >> shift);
    for (unsigned step = llvm::bit_floor(longestRun - 1); step > 0; step /= 2) {
      Scalar further = place + step;
      place = select(read(hashes, further) <= hash, further, place);
    }
    Scalar isFound = read(hashes, place) == hash;
    return select(isFound, read(order, place), double(absent));
  });
}

} // namespace

Tensor findKeys(TensorBuilder &e, const Tensor &x, ArrayRef<int64_t> keys, Repeats repeats) {
  int64_t absent = std::ssize(keys);
  Tensor elements = e.cast(x, x.type == ElementType::Int32 ? x.type : ElementType::Int64);
  KeyPositions positions;
  for (auto [position, key] : llvm::enumerate(keys))
    if ((elements.type == ElementType::Int64 || llvm::isInt<32>(key)) &&
        (repeats == Repeats::Last || !positions.contains(key)))
      positions[key] = int32_t(position);
  if (positions.empty())
    return e.fill(x.getShape(), ElementType::Int32, double(absent));

  int64_t least = positions.begin()->first;
  uint64_t reach = uint64_t(positions.rbegin()->first) - uint64_t(least);
  if (reach >= std::max(maxSlotsPerKey * positions.size(), smallTableSlots))
    return elements.type == ElementType::Int32
               ? searchKeys<uint32_t>(e, elements, positions, absent)
               : searchKeys<uint64_t>(e, elements, positions, absent);

  std::vector<int32_t> slots(reach + 1, int32_t(absent));
  for (auto [key, position] : positions)
    slots[key - least] = position;
  if (llvm::equal(slots, llvm::seq(int32_t(slots.size()))))
    return findInRange(e, elements, positions, absent,
                       [](Point &, Scalar distance) { return distance; });
  Tensor table = makeConstant<int32_t>(e, slots);
  return findInRange(e, elements, positions, absent, [&](Point &at, Scalar distance) {
    return at.gather(table, Expr(0), 0, distance);
  });
}

} // namespace tencast::onnx
