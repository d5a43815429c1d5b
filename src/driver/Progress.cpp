// Keeps the attribute `graph.after`.
#include "driver/Progress.h"

#include "program/Program.h"

namespace tencast::driver {
namespace {

constexpr llvm::StringLiteral progressAttribute = "graph.after";

Operation *getMarked(Operation *op) { return isa<program::EntryOp>(op) ? op->getParentOp() : op; }

} // namespace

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
