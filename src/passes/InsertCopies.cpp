// The pass `insert-copies`.
#include "graph/Builder.h"
#include "graph/Constants.h"
#include "graph/Control.h"
#include "graph/Pass.h"
#include "graph/Windows.h"
#include "passes/Kernels.h"
#include "passes/OldValues.h"
#include "passes/Passes.h"
#include "passes/Patches.h"

namespace tencast::passes {

using namespace graph;

namespace {

/// Goes backwards, so that outputs, which must be dense, come first.
class Placer {
public:
  explicit Placer(mlir::func::FuncOp function)
      : function(function), constants(function.front()), ops(getAllOps(function.front())) {
    for (auto [position, op] : llvm::enumerate(ops)) {
      positions[op] = position;
      for (const Expr &dim : getDefinedDims(op))
        definitions[dim.asAtom()->name] = position;
    }
  }

  void run() {
    for (Operation *op : llvm::reverse(ops)) {
      if (auto concat = dyn_cast<ConcatOp>(op))
        placeParts(concat);
      else if (isa<LoopOp, CallbackOp>(op))
        llvm::for_each(op->getOpOperands(), [&](mlir::OpOperand &operand) { keepDense(operand); });
      else if (auto loop = dyn_cast<LoopOp>(op->getParentOp()); loop && isa<YieldOp>(op))
        placeYielded(loop);
      else if (isa<YieldOp>(op))
        llvm::for_each(op->getOpOperands(), [&](mlir::OpOperand &result) { placeWhole(result); });
      else if (isa<mlir::func::ReturnOp>(op))
        placeOutputs(op->getOpOperands());
    }
  }

private:
  static void copy(mlir::OpOperand &operand, bool isConstant = false) {
    operand.set(makeCopy(operand.get(), operand.getOwner(), isConstant));
  }

  /// Claims the choice of where the operand is written, if that is open.
  bool claim(mlir::OpOperand &operand) {
    Operation *writer = operand.get().getDefiningOp();
    return (llvm::isa_and_present<KernelOp, ConcatOp, UpdateOp>(writer) || isControl(writer)) &&
           writer->getBlock() == operand.getOwner()->getBlock() &&
           placed.insert(operand.get()).second;
  }

  void placeWhole(mlir::OpOperand &operand) {
    if (constants.contains(operand.get()) || !claim(operand))
      copy(operand);
  }

  static bool isUpdateInPlace(Value tensor) {
    auto kernel = tensor.getDefiningOp<KernelOp>();
    return kernel && kernel.getBody()->front().hasAttr(inPlaceAttribute);
  }

  /// State is written last, by copies, when nothing needs its old value and nothing can fail.
  /// `remove-copies` removes those that turn out to be needless.
  void placeOutputs(llvm::MutableArrayRef<mlir::OpOperand> outputs) {
    Signature signature = getSignature(function);
    llvm::DenseMap<int64_t, Value> inputs; ///< By slot.
    for (auto [argument, port] : llvm::zip_equal(function.getArguments(), signature.inputs)) {
      inputs[port.slot] = argument;
      if (!port.capacity.empty())
        strided.insert(argument);
    }
    SmallVector<mlir::OpOperand *> states;
    for (auto [output, port] : llvm::zip_equal(outputs, signature.outputs)) {
      Value old = inputs.lookup(port.slot);
      auto concat = output.get().getDefiningOp<ConcatOp>();
      if (old == output.get())
        continue;
      if (old && concat && concat.getInputs()[0] == old && claim(output)) {
        grown.insert(concat); // Only new elements are written, so the old value stays whole.
      } else if (old && isUpdateInPlace(output.get())) {
        claim(output);
      } else if (old) {
        if (isa<mlir::BlockArgument>(output.get()))
          copy(output);
        states.push_back(&output);
      } else if (!port.capacity.empty() && isControl(output.get().getDefiningOp())) {
        copy(output);
      } else {
        placeWhole(output);
      }
      if (!port.capacity.empty() && !llvm::is_contained(states, &output))
        strided.insert(output.get());
    }
    for (mlir::OpOperand *output : states)
      copy(*output);
  }

  /// For what is moved byte by byte.
  void keepDense(mlir::OpOperand &operand) {
    if (earliest.contains(operand.get()) || strided.contains(operand.get()))
      copy(operand);
    placed.insert(operand.get());
  }

  void placeYielded(LoopOp loop) {
    llvm::MutableArrayRef<mlir::OpOperand> yielded = loop.getBody()->back().getOpOperands();
    ValueRange carried = loop.getBody()->getArguments();
    for (mlir::OpOperand &slice : yielded.drop_front(carried.size()))
      placeWhole(slice);
    for (auto [next, current] : llvm::zip(yielded, carried)) {
      // The moves happen one by one, so none may read what another writes.
      if (next.get() != current && llvm::is_contained(carried, next.get()))
        copy(next);
      keepDense(next);
    }
  }

  void placeParts(ConcatOp concat) {
    bool isConstant = constants.contains(concat);
    size_t known = earliest.lookup(concat);
    forEachDim(concat.getType().getShape(),
               [&](const Atom &dim) { known = std::max(known, definitions.lookup(dim.name)); });
    for (mlir::OpOperand &part : concat->getOpOperands().drop_front(grown.count(concat))) {
      Value tensor = part.get();
      Operation *writer = tensor.getDefiningOp();
      // A constant that others use too must stay dense, at its own place in the weights.
      if (writer && !isControl(writer) && !isa<UpdateOp>(writer) &&
          positions.lookup(writer) >= known && constants.contains(tensor) == isConstant &&
          (!isConstant || tensor.hasOneUse()) && claim(part))
        earliest[tensor] = known;
      else
        copy(part, isConstant);
    }
  }

  mlir::func::FuncOp function;
  Constants constants;
  SmallVector<Operation *> ops;
  llvm::DenseMap<Operation *, size_t> positions;
  llvm::StringMap<size_t> definitions; ///< The position of the op that defines each dimension.
  llvm::DenseSet<Value> placed;
  llvm::DenseSet<Value> strided;     ///< Inputs and outputs that are laid out for a capacity.
  llvm::DenseSet<Operation *> grown; ///< Concatenations that append to a state.
  /// For each part of a concatenation: from which position on its offset and strides are known.
  llvm::DenseMap<Value, size_t> earliest;
};

class InsertCopiesPass : public Pass<InsertCopiesPass> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(InsertCopiesPass)
  static constexpr llvm::StringLiteral name = "insert-copies";
  static constexpr llvm::StringLiteral summary = "Give each output and concatenated part a writer";

  void runOnOperation() override {
    readOldValuesFirst(getOperation());
    placePatches(getOperation());
    Placer(getOperation()).run();
  }
};

} // namespace

std::unique_ptr<mlir::Pass> createInsertCopiesPass() {
  return std::make_unique<InsertCopiesPass>();
}

} // namespace tencast::passes
