// Decides which loops are small, and which of their buffers go on the stack.
#include "backends/cpu/SmallLoops.h"

#include "graph/Action.h"

namespace tencast::cpu {
namespace {

/// A kernel over larger tensors takes many times as long as its call.
constexpr int64_t maxTinyElements = 1024;
/// LLVM takes more than linear time over a long function. These keep it to a few tenths of a
/// second.
constexpr int64_t maxSteps = 256;
constexpr int64_t maxInlinedOps = 4096;
/// A larger buffer would not stay in registers.
constexpr int64_t maxLocalBytes = 256;
constexpr int64_t maxLocalBytesInAll = 8 << 10;

bool isTiny(Type type) {
  auto tensor = dyn_cast<graph::TensorType>(type);
  return !tensor || (tensor.getElementCount().isConstant() &&
                     tensor.getElementCount().getConstantTerm() <= maxTinyElements);
}

/// A map has no operands, so it may pick its few elements from a large tensor.
bool isTiny(program::KernelOp kernel) {
  return !kernel.getScratch() &&
         llvm::all_of(kernel.getBody()->without_terminator(), [](Operation &op) {
           return llvm::all_of(op.getOperandTypes(), [](Type type) { return isTiny(type); }) &&
                  llvm::all_of(op.getResultTypes(), [](Type type) { return isTiny(type); });
         });
}

ValueRange getWritten(Operation *step) {
  if (auto call = dyn_cast<program::CallOp>(step))
    return call.getOutputs();
  if (auto move = dyn_cast<program::MoveOp>(step))
    return move.getTargets();
  if (auto callback = dyn_cast<program::CallbackOp>(step))
    return callback.getOutputs();
  return {};
}

/// The size of a buffer that may move to the stack. A state's two buffers share one array.
std::optional<int64_t> getLocalBytes(Operation *root) {
  program::BufferType type = program::getBufferType(root->getResult(0));
  Expr bytes = type.getTensor().getByteSize();
  auto array = dyn_cast<program::PlaceholderOp>(root);
  if (!(array ? !array.getState() : isa<program::ActivationOp>(root)) || !program::isDense(type) ||
      !bytes.isConstant() || bytes == 0 || bytes.getConstantTerm() > maxLocalBytes)
    return std::nullopt;
  return bytes.getConstantTerm();
}

class Finder {
public:
  explicit Finder(program::EntryOp entry) : kernels(entry->getParentOp()) {}

  bool add(program::LoopOp loop) {
    SmallVector<Operation *> steps;
    loop->walk([&](Operation *op) {
      if (program::isStep(op))
        steps.push_back(op);
    });
    if (StringRef obstacle = findObstacle(steps); !obstacle.empty()) {
      note({loop}, "the loop's kernels are not inlined: {0}", obstacle);
      return false;
    }
    if (!rewrite(loop, "flatten-loop"))
      return false;
    for (Operation *step : steps)
      if (program::KernelOp kernel = getTinyKernel(step))
        found.inlined.insert(kernel.getSymName());
    const SmallLoop &small = found.loops[loop] = placeBuffers(steps);
    note({loop}, "the loop's tiny kernels are inlined, and {0} of its {1} buffers are local",
         small.locals.size(), small.roots.size());
    return true;
  }

  SmallLoops found;

private:
  program::KernelOp getTinyKernel(Operation *step) const {
    auto call = dyn_cast<program::CallOp>(step);
    auto kernel = call ? kernels.lookup<program::KernelOp>(call.getKernel()) : nullptr;
    return kernel && isTiny(kernel) ? kernel : nullptr;
  }

  /// What stands against inlining, or nothing.
  StringRef findObstacle(ArrayRef<Operation *> steps) const {
    if (std::ssize(steps) > maxSteps)
      return "it has too many steps";
    int64_t tinyCalls = 0;
    int64_t ops = 0;
    for (Operation *step : steps) {
      if (auto move = dyn_cast<program::MoveOp>(step); move && !move.getDims().empty())
        return "its tensors change their sizes";
      if (program::KernelOp kernel = getTinyKernel(step)) {
        ++tinyCalls;
        kernel->walk([&](Operation *) { ++ops; });
      }
    }
    if (2 * tinyCalls <= llvm::count_if(steps, llvm::IsaPred<program::CallOp>))
      return "most of them are not tiny";
    return ops > maxInlinedOps ? "they have too many operations" : "";
  }

  SmallLoop placeBuffers(ArrayRef<Operation *> steps) const {
    SmallLoop small;
    llvm::DenseSet<Operation *> written;
    llvm::DenseSet<Operation *> passedOn;
    for (Operation *step : steps) {
      auto roots = llvm::map_range(step->getOperands(), program::getRoot);
      small.roots.insert_range(roots);
      written.insert_range(llvm::map_range(getWritten(step), program::getRoot));
      if (isa<program::CallOp>(step) && !getTinyKernel(step))
        passedOn.insert_range(roots);
    }
    int64_t room = maxLocalBytesInAll;
    for (Operation *root : small.roots) {
      std::optional<int64_t> bytes = getLocalBytes(root);
      if (bytes && *bytes <= room && written.contains(root) && !passedOn.contains(root)) {
        small.locals.insert(root);
        room -= *bytes;
      }
    }
    return small;
  }

  mlir::SymbolTable kernels;
};

} // namespace

SmallLoops SmallLoops::find(program::EntryOp entry) {
  Finder finder(entry);
  entry.walk<mlir::WalkOrder::PreOrder>([&](program::LoopOp loop) {
    return finder.add(loop) ? mlir::WalkResult::skip() : mlir::WalkResult::advance();
  });
  return std::move(finder.found);
}

} // namespace tencast::cpu
