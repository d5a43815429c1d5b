// Counts operations and bytes in a kernel's IR.
#include "debug/profile/KernelCost.h"

#include "graph/Contraction.h"
#include "graph/Fourier.h"

namespace tencast::debug {
namespace {

using namespace graph;

double evaluate(const Expr &count, const DimValues &dims) {
  return double(llvm::expectedToOptional(count.evaluate(dims)).value_or(0));
}

Expr getElementCount(Value tensor) { return getTensorType(tensor).getElementCount(); }

int64_t countArithmetic(Operation *op) {
  return llvm::count_if(op->getRegion(0).front().without_terminator(), [](Operation &scalar) {
    return !isa<ReadOp>(scalar) && scalar.getNumOperands() > 0 &&
           isa<mlir::FloatType>(scalar.getOperand(0).getType());
  });
}

/// The elements of the table that the bags hold.
Expr getLookedUp(LookupOp lookup) {
  return getElementCount(lookup.getIndices()) * getShape(lookup.getTable()).back();
}

Expr countFlops(Operation *op) {
  if (auto stage = dyn_cast<KernelOp>(op)) {
    Expr flops = 0;
    for (Operation &inner : *stage.getBody())
      flops += countFlops(&inner);
    return flops;
  }
  if (isContraction(op)) {
    Contraction shape(op);
    return 2 * getElementCount(op->getResult(0)) * product(shape.getSummedExtents());
  }
  if (auto attend = dyn_cast<AttendOp>(op))
    return 2 * getElementCount(attend) * getShape(attend.getScores()).back();
  if (auto lookup = dyn_cast<LookupOp>(op))
    return getLookedUp(lookup) * (lookup.getWeights() ? 2 : 1);
  if (auto forest = dyn_cast<ForestOp>(op); forest && forest.getMode() != "leaves")
    return getShape(forest.getTrees())[0] *
           (forest.getValues() ? getElementCount(forest) : getShape(forest)[0]);
  if (auto fourier = dyn_cast<FourierOp>(op)) {
    // By the usual convention, which counts those of radix 2.
    FourierShape shape(fourier);
    auto length = double(shape.getComplexLength());
    return product(shape.lines) * std::llround(5 * length * std::log2(length));
  }
  if (isa<MapOp, ReduceOp, ScanOp, ScatterOp>(op))
    return countArithmetic(op) *
           getElementCount(isa<MapOp>(op) ? Value(op->getResult(0)) : op->getOperands().back());
  return 0;
}

/// A gather reads little of its table.
double countElementsRead(Value tensor, const DimValues &dims) {
  double reads = 0;
  for (mlir::OpOperand &use : tensor.getUses()) {
    Operation *user = use.getOwner();
    if (auto stage = dyn_cast<KernelOp>(user))
      reads += countElementsRead(stage.getBody()->getArgument(use.getOperandNumber()), dims);
    else if (auto lookup = dyn_cast<LookupOp>(user); lookup && lookup.getTable() == tensor)
      reads += evaluate(getLookedUp(lookup), dims);
    else if (auto output = dyn_cast<WinogradOutputOp>(user); output && output.getInput() != tensor)
      continue; // Few outputs, if any, need the plain image and filter.
    else if (isa<ReadOp>(user))
      reads += evaluate(getElementCount(user->getParentOp()->getResult(0)), dims);
    else
      reads = std::numeric_limits<double>::infinity();
  }
  return std::min(reads, evaluate(getElementCount(tensor), dims));
}

} // namespace

KernelCost computeCost(RunningCall &call) {
  KernelCost cost;
  for (Operation &op : *call.body)
    cost.flops += evaluate(countFlops(&op), call.dims);
  for (auto [buffer, tensor] : llvm::zip_equal(call.op.getInputs(), call.body->getArguments()))
    (isa<program::ConstantOp>(program::getRoot(buffer)) ? cost.weightBytes : cost.otherBytes) +=
        countElementsRead(tensor, call.dims) * double(getByteWidth(getElementType(tensor)));
  for (Value result : call.body->getTerminator()->getOperands())
    cost.otherBytes += evaluate(getTensorType(result).getByteSize(), call.dims);
  return cost;
}

} // namespace tencast::debug
