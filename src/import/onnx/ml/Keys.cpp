// A subtraction, a table or a binary search, as the keys allow.
#include "import/onnx/ml/Keys.h"

#include "import/Constants.h"

#include <map>

namespace tencast::onnx {
namespace {

/// A table may have this many slots for each key. It then takes under three times the bytes of
/// the sorted keys and their positions, and one read takes the place of a search.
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

Tensor searchKeys(TensorBuilder &e, const Tensor &x, const KeyPositions &positions,
                  int64_t absent) {
  Ints keys = llvm::to_vector(llvm::make_first_range(positions));
  Tensor sorted = x.type == ElementType::Int32 ? makeConstant<int32_t>(e, keys)
                                               : makeConstant<int64_t>(e, keys);
  Tensor order = makeConstant<int32_t>(e, llvm::to_vector(llvm::make_second_range(positions)));
  return e.map(x.getShape(), [&](Point &at) {
    // A place past the end reads the last entry.
    auto read = [&](const Tensor &list, Scalar place) {
      return at.gather(list, Expr(0), 0, place);
    };
    Scalar element = at.read(x);
    Scalar place = at.constant(ElementType::Int32, 0);
    for (size_t step = llvm::bit_floor(keys.size() - 1); step > 0; step /= 2) {
      Scalar further = place + double(step);
      place = select(read(sorted, further) <= element, further, place);
    }
    Scalar isFound = read(sorted, place) == element;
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
    return searchKeys(e, elements, positions, absent);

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
