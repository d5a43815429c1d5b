// Plans a compiled model's activations again, without compiling it again.
#include "session/MemoryPlan.h"

#include "memory/Planner.h"
#include "tencast.h"

namespace tencast::session {
namespace {

/// No machine has this much, and it keeps the planner's sums far from overflowing.
constexpr int64_t maxBufferBytes = int64_t(1) << 46;

/// Outgrowing its room costs a size a second run, and room that stays untouched costs nothing. So
/// each starts with as much, up to this, as keeps its buffers within `generousBytes`, or twice
/// what is known to be needed.
constexpr int64_t generousRoom = 1 << 16;
constexpr int64_t generousBytes = 4 << 20;

/// The most that `size` can be while each of its dimensions is within its `room`.
int64_t getLargest(const Expr &size, llvm::function_ref<int64_t(const Atom &)> room) {
  auto narrow = [&](const Atom &dim) {
    return Expr::symbol(dim.name, {dim.range.min, std::min(room(dim), dim.range.max)});
  };
  return std::max<int64_t>(size.substitute(narrow).getRange().max, 0);
}

/// `sizes` use only computed dimensions.
DimValues chooseRooms(llvm::ArrayRef<Dimension> dims, llvm::ArrayRef<int64_t> needs,
                      llvm::ArrayRef<Expr> sizes) {
  DimValues rooms;
  DimValues needed;
  for (auto [dim, need] : llvm::zip_equal(dims, needs)) {
    rooms[dim.name] = generousRoom;
    needed[dim.name] = need;
  }
  for (const Expr &size : sizes) {
    auto getBytes = [&](int64_t room) {
      return getLargest(size, [&](const Atom &dim) { return std::max(room, needed[dim.name]); });
    };
    int64_t room = generousRoom;
    for (int64_t limit = std::max(generousBytes / 2, getBytes(1));
         room > 1 && getBytes(room) / 2 > limit;)
      room /= 4;
    size.walk([&](const Atom &dim) {
      if (dim.kind == Atom::Symbol)
        rooms[dim.name] = std::min(rooms[dim.name], room);
    });
  }
  for (auto [dim, need] : llvm::zip_equal(dims, needs))
    rooms[dim.name] = std::min(std::max(rooms[dim.name], need), dim.range.max);
  return rooms;
}

} // namespace

Expected<MemoryPlan> MemoryPlan::compute(const bundle::Entry &entry, const Dims &dims,
                                         llvm::ArrayRef<int64_t> needs) {
  DimValues values;
  for (auto [dim, value] : llvm::zip(entry.signature.dims, dims))
    values[dim.name] = value;

  MemoryPlan plan;
  for (const bundle::Check &check : entry.checks) {
    TENCAST_TRY(int64_t margin, check.nonNegative.value_or(0).evaluate(values));
    if (margin < 0)
      return MemoryPlan{&check};
  }
  auto isComputed = [&](const Expr &expr) {
    bool found = false;
    expr.walk([&](const Atom &dim) { found |= dim.isVariable() && !values.contains(dim.name); });
    return found;
  };

  std::vector<bundle::Symbol> buffers = entry.activations;
  for (const Placeholder &placeholder : entry.signature.outputs) {
    Output &output = plan.outputs.emplace_back();
    if (llvm::any_of(placeholder.shape, isComputed)) {
      output.offset = 0;
      buffers.push_back({.name = placeholder.name,
                         .size = product(placeholder.shape) * getInfo(placeholder.type).bytes,
                         .upper = std::numeric_limits<int32_t>::max()});
      continue;
    }
    for (const Expr &extent : placeholder.shape) {
      TENCAST_TRY(output.shape.emplace_back(), extent.evaluate(values));
    }
  }
  if (entry.activationsSize && entry.computedDims.empty()) {
    plan.activationsSize = *entry.activationsSize;
    return plan;
  }

  std::vector<Expr> sizes;
  for (const bundle::Symbol &buffer : buffers) {
    TENCAST_TRY(sizes.emplace_back(), isComputed(buffer.size)
                                          ? Expected<Expr>(buffer.size.bind(values))
                                          : Expected<Expr>(buffer.size.evaluate(values)));
  }
  DimValues rooms = chooseRooms(entry.computedDims, needs, sizes);
  std::vector<memory::Request> requests;
  for (auto [buffer, size] : llvm::zip_equal(buffers, sizes)) {
    int64_t bytes = getLargest(size, [&](const Atom &dim) { return rooms.lookup(dim.name); });
    if (bytes > maxBufferBytes)
      return makeError("out of memory: '{0}' needs {1} bytes", buffer.name, bytes);
    requests.push_back({buffer.lower, buffer.upper, bytes});
  }

  memory::Plan placed = memory::plan(requests, TENCAST_ALIGNMENT);
  size_t next = entry.activations.size();
  for (Output &output : plan.outputs)
    if (output.offset)
      output.offset = placed.offsets[next++];
  plan.table = std::move(placed.offsets);
  plan.table.resize(entry.activations.size());
  for (const Dimension &dim : entry.computedDims)
    plan.table.push_back(rooms.lookup(dim.name));
  plan.activationsSize = placed.size;
  return plan;
}

} // namespace tencast::session
