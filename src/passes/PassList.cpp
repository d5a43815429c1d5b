// Labels passes.
#include "passes/PassList.h"

namespace tencast {

void PassList::add(std::unique_ptr<mlir::Pass> pass, bool isEnabled) {
  std::string label = pass->getArgument().str();
  auto isEarlierUse = [&](const Item &item) {
    return llvm::StringRef(item.label).split('#').first == label;
  };
  if (int64_t earlier = llvm::count_if(items, isEarlierUse))
    label += "#" + std::to_string(earlier + 1);
  items.push_back({label, isEnabled ? std::move(pass) : nullptr});
}

bool PassList::skipThrough(llvm::StringRef label) {
  auto last = std::ranges::find(items, label, &Item::label);
  if (last == items.end())
    return false;
  items.erase(items.begin(), last + 1);
  return true;
}

void PassList::remove(llvm::StringRef label) {
  std::erase_if(items, [&](const Item &item) { return item.label == label; });
}

} // namespace tencast
