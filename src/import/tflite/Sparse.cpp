// Expands sparse constants. Such a tensor is a tree with a level for each axis and for each axis of
// a block. A level has either all of its positions, or a list of them for each node above it.
#include "import/tflite/Constants.h"

namespace tencast::tflite {
namespace {

/// The dense form is made in memory, and a small file may declare any shape.
constexpr int64_t maxDenseBytes = int64_t(1) << 30;

struct SparseLevel {
  int64_t extent = 0;
  int64_t stride = 0; ///< In the dense tensor.
  bool isDense = true;
  Ints segments; ///< Node `i` above has the positions from `segments[i]` to `segments[i + 1]`.
  Ints positions;
};

Error makeSparsityError() { return makeError("its sparse indices do not fit its shape and data"); }

Ints readSparseList(schema::SparseIndexVector kind, const void *table) {
  using enum schema::SparseIndexVector;
  if (table && kind == Int32Vector)
    return toList(static_cast<const schema::Int32Vector *>(table)->values());
  if (table && kind == Uint16Vector)
    return toList(static_cast<const schema::Uint16Vector *>(table)->values());
  if (table && kind == Uint8Vector)
    return toList(static_cast<const schema::Uint8Vector *>(table)->values());
  return {};
}

Expected<std::vector<SparseLevel>> readLevels(const TensorInfo &tensor) {
  const schema::SparsityParameters &sparsity = *tensor.raw->sparsity();
  Ints order = toList(sparsity.traversal_order());
  Ints blocked = toList(sparsity.block_map());
  int64_t rank = std::ssize(tensor.shape);
  Ints axes = getAxisRange(0, rank + std::ssize(blocked));
  if (std::ssize(blocked) > rank || !std::ranges::is_permutation(order, axes) ||
      !sparsity.dim_metadata() || sparsity.dim_metadata()->size() != order.size())
    return makeSparsityError();

  std::vector<SparseLevel> byAxis(order.size());
  for (auto [index, axis] : llvm::enumerate(order)) {
    const schema::DimensionMetadata &level = *sparsity.dim_metadata()->Get(index);
    byAxis[axis] = {level.dense_size(), 0, level.format() == schema::DimensionType::DENSE,
                    readSparseList(level.array_segments_type(), level.array_segments()),
                    readSparseList(level.array_indices_type(), level.array_indices())};
  }
  for (int64_t axis = rank - 1, stride = 1; axis >= 0; stride *= tensor.shape[axis--]) {
    byAxis[axis].extent = tensor.shape[axis];
    byAxis[axis].stride = stride;
  }
  for (auto [index, axis] : llvm::enumerate(blocked)) {
    SparseLevel &block = byAxis[rank + index];
    if (axis < 0 || axis >= rank || block.extent < 1 || byAxis[axis].extent % block.extent != 0)
      return makeSparsityError();
    block.stride = byAxis[axis].stride;
    byAxis[axis].stride *= block.extent;
    byAxis[axis].extent /= block.extent;
  }
  std::vector<SparseLevel> levels;
  for (int64_t axis : order)
    levels.push_back(std::move(byAxis[axis]));
  return levels;
}

/// Copies the leaves below the `node`th node of the level above `levels`, and consumes them.
bool copyLeaves(ArrayRef<SparseLevel> levels, int64_t node, StringRef &values, int64_t width,
                char *dense) {
  if (levels.empty()) {
    if (std::ssize(values) < width)
      return false;
    std::memcpy(dense, values.data(), width);
    values = values.drop_front(width);
    return true;
  }
  const SparseLevel &level = levels.consume_front();
  if (!level.isDense && node + 1 >= std::ssize(level.segments))
    return false;
  int64_t first = level.isDense ? node * level.extent : level.segments[node];
  int64_t end = level.isDense ? first + level.extent : level.segments[node + 1];
  if (first < 0 || first > end || (!level.isDense && end > std::ssize(level.positions)))
    return false;
  for (int64_t child = first; child < end; ++child) {
    int64_t position = level.isDense ? child - first : level.positions[child];
    if (position < 0 || position >= level.extent ||
        !copyLeaves(levels, child, values, width, dense + position * level.stride * width))
      return false;
  }
  return true;
}

} // namespace

Expected<graph::Blob> densify(const TensorInfo &tensor, int64_t width) {
  int64_t size = product(tensor.getShape(tensor.name)).getConstantTerm() * width;
  if (size > maxDenseBytes)
    return makeError("its dense form, of {0} bytes, is past the limit of 2^30", size);
  TENCAST_TRY(std::vector<SparseLevel> levels, readLevels(tensor));
  auto dense = std::make_shared<std::string>(size, '\0');
  StringRef values = tensor.data;
  if (size > 0 && !copyLeaves(levels, 0, values, width, dense->data()))
    return makeSparsityError();
  return graph::Blob{{dense, dense->data()}, size};
}

} // namespace tencast::tflite
