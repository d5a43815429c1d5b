// Compares where a patch's kernel reads the base with the box that it writes.
#include "passes/Patches.h"

#include "graph/Action.h"
#include "graph/Control.h"
#include "graph/Maps.h"
#include "graph/Updates.h"
#include "passes/Kernels.h"
#include "passes/OldValues.h"

namespace tencast::passes {

using namespace graph;

namespace {

/// A longer sum may wait in its result between blocks. Beside it, a copy of the box is cheap.
constexpr int64_t maxDepthInPlace = 256;

/// How a patch's kernel reads the update's base.
class BaseReads {
public:
  BaseReads(KernelOp kernel, UpdateOp update) : kernel(kernel), update(update) {
    for (auto [input, argument] :
         llvm::zip_equal(kernel.getInputs(), kernel.getBody()->getArguments())) {
      if (input != update.getBase()) {
        isSafe &= getViewed(input) != getViewed(update.getBase());
        continue;
      }
      for (Operation *user : argument.getUsers()) {
        auto read = dyn_cast<ReadOp>(user);
        if (read && isAtOwnElement(read))
          inBox.push_back(read);
        else
          isSafe &= read && isOutsideBox(read);
      }
    }
    Operation *heavy = getHeavyOp(*kernel.getBody());
    isSafe &= inBox.empty() || getHeavyOps(*kernel.getBody()).empty() ||
              (llvm::isa_and_present<DotOp>(heavy) &&
               provablyLess(getShape(heavy->getOperand(0)).back(), maxDepthInPlace + 1));
  }

  /// Outside the box, the kernel now reads `copy`, which it is about to write into. It reads the
  /// box as a view of the base, with the layout of its result, so it can declare that in place.
  void redirect(Value copy) {
    Value base = update.getBase();
    kernel->replaceUsesOfWith(base, copy);
    if (!inBox.empty()) {
      Value box = makeKernelOf(
          Builder(copy.getDefiningOp()).map(getShape(update.getPatch()), [&](Body &body) {
            return readUnderPatch(body, base, update);
          }));
      kernel.getInputsMutable().append(box);
      Value argument = kernel.getBody()->addArgument(box.getType(), box.getLoc());
      for (ReadOp read : inBox) {
        read.getTensorMutable().assign(argument);
        read.setPosition(getIndices(getShape(box)));
      }
    }
    for (unsigned index = kernel->getNumOperands(); index-- > 0;) {
      if (kernel.getBody()->getArgument(index).use_empty()) {
        kernel.getBody()->eraseArgument(index);
        kernel->eraseOperand(index);
      }
    }
  }

  /// Whether no element is read after it may have been written.
  bool isSafe = true;

private:
  bool isAtOwnElement(ReadOp read) {
    auto map = cast<MapOp>(read->getParentOp());
    Exprs own = getIndices(map.getShape());
    for (auto [index, start] : llvm::zip(own, update.getOrigin()))
      index += start;
    return kernel.getBody()->back().getOperand(0) == map.getResult() && isUnconditional(read) &&
           read.getPosition() == ArrayRef<Expr>(own);
  }

  bool isOutsideBox(ReadOp read) {
    return llvm::any_of(
        llvm::zip_equal(read.getPosition(), update.getOrigin(), getShape(update.getPatch())),
        [](const auto &axis) {
          const auto &[index, start, size] = axis;
          return provablyLess(index, start) || (index - start - size).isNonNegative();
        });
  }

  KernelOp kernel;
  UpdateOp update;
  SmallVector<ReadOp> inBox;
};

/// Whether the kernel can wait for the update without keeping another op from working in place.
bool canWait(KernelOp kernel, UpdateOp update) {
  auto isRead = [&](Value tensor) {
    return llvm::any_of(kernel.getInputs(),
                        [&](Value input) { return getViewed(input) == tensor; });
  };
  return std::none_of(std::next(kernel->getIterator()), update->getIterator(),
                      [&](Operation &op) { return llvm::any_of(getOverwritten(&op), isRead); });
}

bool isNeededAfter(Value tensor, Operation *op, const Signature &signature) {
  auto argument = dyn_cast<mlir::BlockArgument>(tensor);
  if (argument && isa<mlir::func::FuncOp>(argument.getOwner()->getParentOp()) &&
      !signature.isUpdated(signature.inputs[argument.getArgNumber()].slot))
    return true;
  return llvm::any_of(tensor.getUsers(), [&](Operation *user) {
    Operation *later = op->getBlock()->findAncestorOpInBlock(*user);
    return later && op->isBeforeInBlock(later);
  });
}

void placePatch(UpdateOp update, const Signature &signature) {
  Value base = update.getBase();
  auto kernel = update.getPatch().getDefiningOp<KernelOp>();
  std::optional<BaseReads> reads;
  if (kernel && !kernel.getConstant() && kernel.getNumResults() == 1 && kernel->hasOneUse() &&
      kernel->getBlock() == update->getBlock())
    reads.emplace(kernel, update);

  if (coversMost(update) && ((reads && !reads->isSafe) || isNeededAfter(base, update, signature)) &&
      rewrite(update, "copy-frame")) {
    Builder builder(update);
    return replace(update,
                   updateByConcat(builder, update, [](Value part) { return makeKernelOf(part); }));
  }

  Value copy = makeCopy(base, update);
  if (reads && reads->isSafe && canWait(kernel, update) && rewrite(update, "write-into-box")) {
    kernel->moveBefore(update);
    reads->redirect(copy);
  } else {
    if (reads && !reads->isSafe)
      note({kernel, update}, "the patch is copied into its box: it may read what it would write");
    // A part of the base must really be copied out of it, and not become a view.
    if (kernel && getViewed(update.getPatch()) != update.getPatch() &&
        getViewed(update.getPatch()) == getViewed(base))
      cast<MapOp>(kernel.getBody()->back().getPrevNode()).setPinned(true);
    update.getPatchMutable().assign(makeCopy(update.getPatch(), update));
  }
  update.getBaseMutable().assign(copy);
}

} // namespace

void placePatches(mlir::func::FuncOp function) {
  Signature signature = getSignature(function);
  for (UpdateOp update : getAllOps<UpdateOp>(function.front()))
    placePatch(update, signature);
}

} // namespace tencast::passes
