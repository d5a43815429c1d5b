// The passes `remove-copies` and `work-in-place`: which buffers to put in one memory, and in what
// order to try them.
#include "graph/Action.h"
#include "graph/Pass.h"
#include "graph/Scatters.h"
#include "program/Coalescer.h"
#include "program/Passes.h"
#include "program/Rotation.h"
#include "program/Views.h"

#include "llvm/ADT/MapVector.h"

namespace tencast::program {
namespace {

/// The scatter of a kernel, if its base is an argument that its result may overwrite.
graph::ScatterOp findScatterInPlace(KernelOp kernel) {
  auto scatter = dyn_cast<graph::ScatterOp>(kernel.getBody()->back().getPrevNode());
  auto base = scatter ? dyn_cast<mlir::BlockArgument>(scatter.getBase()) : nullptr;
  return base && kernel.mayOverwrite(base.getArgNumber(), 0) ? scatter : nullptr;
}

/// The buffer of such a base. Null if the step has none.
Value findScatterBase(Operation *step, const mlir::SymbolTable &kernels) {
  auto call = dyn_cast<CallOp>(step);
  auto scatter = call ? findScatterInPlace(kernels.lookup<KernelOp>(call.getKernel())) : nullptr;
  return scatter ? call.getInputs()[cast<mlir::BlockArgument>(scatter.getBase()).getArgNumber()]
                 : nullptr;
}

int countLoopsAround(Operation *op) {
  auto loop = op->getParentOfType<LoopOp>();
  return loop ? countLoopsAround(loop) + 1 : 0;
}

/// A scatter copies its base, unless it works in place. One join may rule out another, so the
/// copies that run most often go first.
void removeCopies(EntryOp entry, const mlir::SymbolTable &kernels) {
  Coalescer coalescer(entry, kernels);
  SmallVector<std::pair<const Access *, Value>> copies;
  for (const Access &access : coalescer.getAccesses())
    if (Value source = access.isCopy ? access.reads[0] : findScatterBase(access.op, kernels))
      copies.emplace_back(&access, source);
  llvm::sort(copies, [](const auto &lhs, const auto &rhs) {
    return std::pair(-countLoopsAround(lhs.first->op), lhs.first) <
           std::pair(-countLoopsAround(rhs.first->op), rhs.first);
  });
  for (auto [copy, source] : copies)
    if (StringRef obstacle = coalescer.join(source, copy->writes[0], copy->op, "remove-copy");
        !obstacle.empty())
      note({copy->op}, "{0} bytes are copied: {1}", getBytes(source), obstacle);
  coalescer.finish();
}

void overwriteInputs(EntryOp entry, const mlir::SymbolTable &kernels) {
  Coalescer coalescer(entry, kernels);
  for (const Access &access : coalescer.getAccesses()) {
    auto call = dyn_cast<CallOp>(access.op);
    if (!call)
      continue;
    auto kernel = kernels.lookup<KernelOp>(call.getKernel());
    for (auto [result, output] : llvm::enumerate(access.writes)) {
      for (auto [argument, input] : llvm::enumerate(access.reads)) {
        if (!isa<ActivationOp>(getRoot(input)) && !isa<ActivationOp>(getRoot(output)))
          continue;
        if (kernel.mayOverwrite(argument, result)) {
          if (coalescer.join(input, output, call, "work-in-place").empty())
            break;
        } else if (isa<ActivationOp>(getRoot(input)) && getBytes(input) == getBytes(output)) {
          note({call}, "not in place: the kernel cannot write result {0} over input {1}", result,
               argument);
        }
      }
    }
  }
  coalescer.finish();
}

/// Such a scatter has only its updates to share among its tasks.
void markScattersInPlace(EntryOp entry, const mlir::SymbolTable &kernels) {
  Liveness liveness(entry, kernels);
  llvm::MapVector<KernelOp, bool> areInPlace;
  for (CallOp call : getAll<CallOp>(entry))
    if (Value base = findScatterBase(call, kernels))
      areInPlace.try_emplace(kernels.lookup<KernelOp>(call.getKernel()), true).first->second &=
          liveness.getArray(base) == liveness.getArray(call.getOutputs()[0]) &&
          getOffsetInRoot(base) == getOffsetInRoot(call.getOutputs()[0]);
  for (auto [kernel, isInPlace] : areInPlace)
    if (isInPlace)
      findScatterInPlace(kernel)->setAttr(graph::overwritesBaseAttribute,
                                          mlir::UnitAttr::get(entry.getContext()));
}

class RemoveCopiesPass : public graph::Pass<RemoveCopiesPass, mlir::ModuleOp> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(RemoveCopiesPass)
  static constexpr llvm::StringLiteral name = "remove-copies";
  static constexpr llvm::StringLiteral summary = "Put the two ends of a copy in one memory";

  void runOnOperation() override {
    mlir::SymbolTable kernels(getOperation());
    for (EntryOp entry : getOperation().getOps<EntryOp>()) {
      removeCopies(entry, kernels);
      markScattersInPlace(entry, kernels);
      rotateBuffers(entry, kernels);
    }
    eraseUnused(getOperation());
  }
};

class WorkInPlacePass : public graph::Pass<WorkInPlacePass, mlir::ModuleOp> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(WorkInPlacePass)
  static constexpr llvm::StringLiteral name = "work-in-place";
  static constexpr llvm::StringLiteral summary =
      "Write results over inputs that are needed no more";

  void runOnOperation() override {
    mlir::SymbolTable kernels(getOperation());
    for (EntryOp entry : getOperation().getOps<EntryOp>())
      overwriteInputs(entry, kernels);
    eraseUnused(getOperation());
  }
};

} // namespace

std::unique_ptr<mlir::Pass> createRemoveCopiesPass() {
  return std::make_unique<RemoveCopiesPass>();
}

std::unique_ptr<mlir::Pass> createWorkInPlacePass() { return std::make_unique<WorkInPlacePass>(); }

} // namespace tencast::program
