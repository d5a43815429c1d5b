// Labels passes, and keeps the attribute `graph.after`.
#include "driver/PassList.h"

#include "program/Program.h"

namespace tencast::driver {
namespace {

constexpr llvm::StringLiteral progressAttribute = "graph.after";

Operation *getMarked(Operation *op) { return isa<program::EntryOp>(op) ? op->getParentOp() : op; }

} // namespace

void PassList::add(std::unique_ptr<mlir::Pass> pass) {
  std::string label = pass->getArgument().str();
  if (int64_t earlier = llvm::count_if(
          items, [&](const Item &item) { return item.pass->getArgument() == label; }))
    label += "#" + std::to_string(earlier + 1);
  items.push_back({label, std::move(pass)});
}

bool PassList::skipThrough(StringRef label) {
  auto last = std::ranges::find(items, label, &Item::label);
  if (last == items.end())
    return false;
  items.erase(items.begin(), last + 1);
  return true;
}

StringRef getProgress(Operation *op) {
  auto label = op->getAttrOfType<mlir::StringAttr>(progressAttribute);
  return label ? label.getValue() : "";
}

void setProgress(Operation *op, StringRef label) {
  auto mark = mlir::StringAttr::get(op->getContext(), label);
  getMarked(op)->setAttr(progressAttribute, mark);
  if (auto module = dyn_cast<mlir::ModuleOp>(op))
    for (auto nested : module.getOps<mlir::ModuleOp>())
      if (getProgress(nested).empty())
        nested->setAttr(progressAttribute, mark);
}

void clearProgress(Operation *op) { getMarked(op)->removeAttr(progressAttribute); }

} // namespace tencast::driver
