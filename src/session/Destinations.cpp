// Decides which of the caller's arrays are safe for kernels to write.
#include "session/Destinations.h"

#include "session/Strides.h"
#include "tencast.h"

namespace tencast::session {
namespace {

/// From the first byte of an array to the end of its last.
struct Footprint {
  bool overlaps(const Footprint &other) const {
    return isOnDevice == other.isOnDevice &&
           std::max(begin, other.begin) < std::min(end, other.end);
  }

  intptr_t begin = 0;
  intptr_t end = 0;
  bool isOnDevice = false;
};

Footprint findFootprint(const Feed &array) {
  std::optional<ElementType> type = parseElementType(array.type);
  if (!type || llvm::is_contained(array.shape, 0))
    return {};
  auto first = reinterpret_cast<intptr_t>(array.data);
  Footprint footprint{first, first + getInfo(*type).bytes, array.isOnDevice};
  Strides strides = getByteStrides(*type, array);
  for (auto [extent, stride] : llvm::zip_equal(array.shape, strides))
    (stride < 0 ? footprint.begin : footprint.end) += (extent - 1) * stride;
  return footprint;
}

} // namespace

Destinations chooseDestinations(llvm::ArrayRef<Placeholder> outputs, llvm::ArrayRef<Feed> offered,
                                llvm::ArrayRef<Feed> feeds, bool onDevice) {
  llvm::SmallVector<Footprint> footprints;
  for (const Feed &array : llvm::concat<const Feed>(offered, feeds))
    footprints.push_back(findFootprint(array));
  Destinations chosen(outputs.size());
  size_t next = 0;
  for (auto [output, destination] : llvm::zip_equal(outputs, chosen)) {
    if (next == offered.size() || offered[next].name != output.name)
      continue;
    const Footprint &own = footprints[next];
    int64_t alignment = onDevice ? TENCAST_DEVICE_ALIGNMENT : getInfo(output.type).bytes;
    // It overlaps itself, unless it is empty.
    auto overlapCount =
        llvm::count_if(footprints, [&](auto &other) { return own.overlaps(other); });
    if (overlapCount == 1 && own.isOnDevice == onDevice && own.begin % alignment == 0)
      destination = &offered[next];
    ++next;
  }
  return chosen;
}

std::optional<HostTensor> findDestination(llvm::ArrayRef<const Feed *> destinations, size_t output,
                                          ElementType type, llvm::ArrayRef<int64_t> shape) {
  const Feed *array = output < destinations.size() ? destinations[output] : nullptr;
  if (!array || llvm::StringRef(array->type) != getInfo(type).name ||
      !llvm::equal(array->shape, shape))
    return std::nullopt;
  auto *data = static_cast<char *>(const_cast<void *>(array->data));
  return HostTensor{type, llvm::to_vector<6>(shape), {std::shared_ptr<char>(), data}};
}

} // namespace tencast::session
