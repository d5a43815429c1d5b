// The keys of thresholds, and the maps that give those of features.
#include "import/onnx/ml/TreeKeys.h"

#include "import/Constants.h"

#include <bit>
#include <cmath>

namespace tencast::onnx {

using importer::Point;
using importer::Scalar;
using importer::Tensor;
using importer::TensorBuilder;

namespace {

/// A column that is found through a table costs about as much as this many that lie in order.
constexpr int64_t gatheredColumnCost = 4;

template <typename Real, typename Bits>
uint64_t findLastKey(double bound, bool includesBound) {
  auto getKey = [](Real number) {
    constexpr Bits sign = Bits(1) << (8 * sizeof(Bits) - 1);
    auto bits = std::bit_cast<Bits>(number);
    return bits & sign ? Bits(~bits) : bits | sign;
  };
  auto nearest = Real(bound);
  bool isWithin = includesBound ? nearest <= bound : nearest < bound;
  // The two zeros are equal, and their keys are neighbours.
  if (nearest == 0)
    nearest = isWithin ? Real(0) : -Real(0);
  return getKey(nearest) - !isWithin;
}

ElementType getKeyType(ElementType real) {
  return real == ElementType::Float64 ? ElementType::Int64 : ElementType::Int32;
}

/// Only integers are compared, which needs no FPU, and is exact where denormals are flushed.
Scalar toKey(const Scalar &x, const Scalar &ofNan) {
  ElementType type = getKeyType(x.getType());
  int64_t last = getInfo(type).bits - 1;
  Scalar bits = x.bitcast(type);
  Scalar sign = bits.constant(-std::ldexp(1, int(last)));
  Scalar key = bits ^ (bits.apply<arith::ShRSIOp>(Scalar(double(last))) | sign);
  Scalar isMissing = (bits & ~sign) > x.constant(importer::infinity).bitcast(type);
  return select(isMissing, ofNan.to(type), key);
}

Scalar toCategory(const Scalar &x, const Scalar &base, const Scalar &truncates) {
  ElementType type = getKeyType(x.getType());
  auto size = double(KeyEncoding(x.getType()).getWindowSize());
  Scalar whole = x.to(ElementType::Int32);
  Scalar offset = whole - base;
  Scalar counts = select(truncates, ~isNaN(x), whole.to(x.getType()) == x);
  Scalar isInWindow = counts & (whole >= base) & (offset < size);
  Scalar bit = select(isInWindow, offset, size).to(type);
  return select(isInWindow | isNaN(x), bit.constant(1).apply<arith::ShLIOp>(bit), 0);
}

/// For each position of a map along the columns, one number: a constant if they are all equal.
Scalar readForColumn(TensorBuilder &e, Point &at, ArrayRef<int32_t> numbers) {
  if (llvm::all_equal(numbers))
    return at.constant(ElementType::Int32, numbers.front());
  return at.read(importer::makeConstant<int32_t>(e, numbers), at[1]);
}

Scalar readFeature(TensorBuilder &e, Point &at, const Tensor &rows, ArrayRef<TreeColumn> columns) {
  auto features = llvm::map_to_vector(columns, std::mem_fn(&TreeColumn::feature));
  int32_t first = features.front();
  for (int32_t copies : {1, 2})
    if (llvm::all_of(llvm::seq(int32_t(features.size())),
                     [&](int32_t index) { return features[index] == first + index / copies; }))
      return at.read(rows, {at[0], first + floorDiv(at[1], copies)});
  return at.gather(rows, {at[0], 0}, 1, readForColumn(e, at, features).to(ElementType::Int64));
}

/// In order. Unless most of those would be wasted, there is a column or two for each feature.
std::vector<TreeColumn> arrangeKeyColumns(std::vector<TreeColumn> used) {
  auto hasOneFeature = [](TreeColumn lhs, TreeColumn rhs) { return lhs.feature == rhs.feature; };
  bool needsBoth = std::ranges::adjacent_find(used, hasOneFeature) != used.end();
  int32_t first = used.front().feature;
  int64_t count = (int64_t(used.back().feature) - first + 1) * (needsBoth ? 2 : 1);
  if (count > gatheredColumnCost * std::ssize(used))
    return used;
  std::vector<TreeColumn> all;
  for (int64_t index : llvm::seq(count))
    all.push_back(needsBoth ? TreeColumn{TreeColumn::Kind(index % 2), first + int32_t(index / 2)}
                            : TreeColumn{used.front().kind, first + int32_t(index)});
  if (!needsBoth)
    for (TreeColumn column : used)
      all[column.feature - first] = column;
  return all;
}

} // namespace

uint64_t KeyEncoding::getLastAtMost(double bound) const {
  return (isWide ? findLastKey<double, uint64_t> : findLastKey<float, uint32_t>)(bound, true);
}

uint64_t KeyEncoding::getLastBelow(double bound) const {
  return (isWide ? findLastKey<double, uint64_t> : findLastKey<float, uint32_t>)(bound, false);
}

TreeKeys makeTreeKeys(TensorBuilder &e, const Tensor &rows, ArrayRef<TreeColumn> columns) {
  auto isKey = [](TreeColumn column) { return column.kind < TreeColumn::Category; };
  auto precedes = [&](TreeColumn lhs, TreeColumn rhs) {
    return std::tuple(!isKey(lhs), lhs.feature, lhs.kind, lhs.base) <
           std::tuple(!isKey(rhs), rhs.feature, rhs.kind, rhs.base);
  };
  std::vector<TreeColumn> all = columns;
  llvm::sort(all, precedes);
  std::vector<TreeColumn> categories(llvm::partition_point(all, isKey), all.end());
  all.resize(all.size() - categories.size());

  TreeKeys made;
  const Expr &rowCount = rows.getExtent(0);
  if (all.empty()) {
    all.emplace_back(); // The op needs a key, though no branch reads it.
    made.keys = e.fill({rowCount, 1}, getKeyType(rows.type), 0);
  } else {
    all = arrangeKeyColumns(std::move(all));
    auto ofNan = llvm::map_to_vector(
        all, [](TreeColumn column) { return column.kind == TreeColumn::NanLeast ? 0 : -1; });
    made.keys = e.map({rowCount, std::ssize(all)}, [&](Point &at) {
      Scalar feature = readFeature(e, at, rows, all);
      return toKey(feature, readForColumn(e, at, ofNan));
    });
  }
  if (!categories.empty()) {
    auto bases = llvm::map_to_vector(categories, std::mem_fn(&TreeColumn::base));
    auto truncations = llvm::map_to_vector(categories, [](TreeColumn column) {
      return int32_t(column.kind == TreeColumn::TruncatedCategory);
    });
    made.categories = e.map({rowCount, std::ssize(categories)}, [&](Point &at) {
      Scalar feature = readFeature(e, at, rows, categories);
      Scalar base = readForColumn(e, at, bases);
      return toCategory(feature, base, readForColumn(e, at, truncations) != 0);
    });
  }

  llvm::append_range(all, categories);
  made.count = all.size();
  for (TreeColumn column : columns)
    made.places.push_back(llvm::lower_bound(all, column, precedes) - all.begin());
  return made;
}

} // namespace tencast::onnx
