// What follows from a symbol table.
#include "bundle/SymbolTable.h"

#include "tencast.h"

#include "llvm/Support/MathExtras.h"

namespace tencast::bundle {

std::optional<int64_t> SymbolTable::getActivationsSize() const {
  int64_t size = 0;
  for (const Entry &entry : entries) {
    if (!entry.activationsSize)
      return std::nullopt;
    size = std::max(size, *entry.activationsSize);
  }
  return size;
}

int64_t SymbolTable::getActivationsLowerBound() const {
  int64_t bound = 0;
  for (const Entry &entry : entries)
    bound = std::max(bound, entry.activationsLowerBound);
  return bound;
}

std::optional<Block> SymbolTable::getBlock() const {
  if (!isContiguous)
    return std::nullopt;
  auto align = [](int64_t size) { return int64_t(llvm::alignTo(size, TENCAST_ALIGNMENT)); };
  Block block{.placeholders = embedsWeights ? 0 : align(constantsSize)};
  block.activations = block.placeholders + align(placeholdersSize.value_or(0));
  block.size = block.activations + align(getActivationsSize().value_or(0));
  return block;
}

std::vector<llvm::ArrayRef<Entry>> SymbolTable::getEntryPoints() const {
  std::vector<llvm::ArrayRef<Entry>> points;
  for (llvm::ArrayRef<Entry> rest = entries; !rest.empty();) {
    points.push_back(
        rest.take_while([&](const Entry &entry) { return entry.name == rest[0].name; }));
    rest = rest.drop_front(points.back().size());
  }
  return points;
}

const Placeholder &SymbolTable::getState(const Window &window) const {
  const Entry &entry = *std::ranges::find_if(
      entries, [&](const Entry &own) { return own.signature.isUpdated(window.slot); });
  return *std::ranges::find(entry.signature.inputs, window.slot, &Placeholder::slot);
}

} // namespace tencast::bundle
