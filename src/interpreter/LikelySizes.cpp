// Interprets the few scalar maps that give a dimension its value.
#include "interpreter/LikelySizes.h"

#include "expr/LikelyCounter.h"
#include "graph/Control.h"
#include "graph/Maps.h"
#include "interpreter/Interpreter.h"

#include <cstring>

namespace tencast::interpreter {
namespace {

/// A longer calculation is no mere arithmetic on sizes.
constexpr int maxSizeOps = 16;
constexpr int64_t maxSizeElements = 8;

/// Nothing if the tensor depends on data, or takes more ops than are `left`.
std::optional<HostTensor> evaluateOnSizes(Value tensor, const DimValues &dims, int &left) {
  Operation *op = tensor.getDefiningOp();
  if (!llvm::isa_and_present<graph::MapOp, graph::KernelOp, graph::ConstantOp>(op) || --left < 0 ||
      !provablyLess(graph::getTensorType(tensor).getElementCount(), maxSizeElements + 1))
    return std::nullopt;
  llvm::DenseMap<Value, HostTensor> operands;
  for (Value operand : graph::getTensorOperands(op)) {
    std::optional<HostTensor> known = evaluateOnSizes(operand, dims, left);
    if (!known)
      return std::nullopt;
    operands[operand] = *known;
  }
  std::optional<std::vector<HostTensor>> results = llvm::expectedToOptional(
      evaluate(op, [&](Value operand) { return operands.at(operand); }, dims));
  return results ? std::optional(results->front()) : std::nullopt;
}

} // namespace

SizeEstimator estimateSizes(mlir::func::FuncOp function) {
  Signature signature = graph::getSignature(function);
  SizeEstimator guess(signature);
  DimValues likely;
  for (const Expr &dim : graph::getSymbols(signature.dims))
    if (const Atom *symbol = dim.asAtom())
      likely[symbol->name] = guess(dim);
  for (Operation *op : graph::getAllOps(function.front())) {
    auto definition = dyn_cast<graph::DimOp>(op);
    int left = maxSizeOps;
    std::optional<HostTensor> value =
        definition ? evaluateOnSizes(definition.getValue(), likely, left) : std::nullopt;
    for (const Expr &dim : graph::getDefinedDims(op)) {
      int64_t size = guess(dim);
      if (value)
        std::memcpy(&size, value->data.get(), sizeof(size));
      likely[dim.asAtom()->name] = contains(dim.getRange(), size) && size > 0 ? size : guess(dim);
    }
    if (auto loop = dyn_cast<graph::LoopOp>(op))
      addLikelyCounter(likely, loop.getCounter()[0], loop.getLimit()[0]);
  }
  return SizeEstimator(std::move(likely));
}

} // namespace tencast::interpreter
