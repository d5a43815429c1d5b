// Spells small expressions as text, and compares that.
#include "import/stablehlo/SizeArithmetic.h"

#include "llvm/ADT/StringExtras.h"

namespace tencast::stablehlo {
namespace {

/// Deeper than what JAX writes for a dimension or a division.
constexpr int maxDepth = 8;

/// As in `add(a,1)`, where `a` and `b` are the `leaves`. What it cannot follow is unlike all else.
std::string spell(Value value, ValueRange leaves = {}, int depth = maxDepth) {
  if (auto leaf = llvm::find(leaves, value); leaf != leaves.end())
    return {char('a' + (leaf - leaves.begin()))};
  if (std::optional<double> number = findSplat(value))
    return llvm::formatv("{0:f0}", *number);
  if (std::optional<Axis> axis = findMeasuredAxis(value))
    return llvm::formatv("{0}:{1}", axis->first.getAsOpaquePointer(), axis->second);
  Operation *op = value.getDefiningOp();
  if (!op || depth == 0 || op->getNumOperands() == 0 || op->getNumOperands() > 3)
    return llvm::formatv("{0}", value.getAsOpaquePointer());
  auto parts = llvm::map_to_vector(op->getOperands(),
                                   [&](Value part) { return spell(part, leaves, depth - 1); });
  return (is(op, "compare") ? readEnum(op, "comparison_direction").str() : getKind(op)) + "(" +
         llvm::join(parts, ",") + ")";
}

} // namespace

std::optional<Axis> findMeasuredAxis(Value size) {
  Operation *op = size.getDefiningOp();
  while (is(op, "convert") && op->getNumOperands() == 1)
    op = op->getOperand(0).getDefiningOp();
  if (!is(op, "get_dimension_size") || op->getNumOperands() != 1)
    return std::nullopt;
  return Axis(op->getOperand(0), readInt(op, "dimension"));
}

bool isSameSize(Value first, Value second) { return spell(first) == spell(second); }

std::optional<Expr> findFlooredDivision(Node &node) {
  Operation *truncated = is(node.op, "select") ? node.op->getOperand(2).getDefiningOp() : nullptr;
  bool isQuotient = is(truncated, "divide");
  ElementType type = node.getResultType();
  if ((!isQuotient && !is(truncated, "remainder")) || node.inputs[2].getRank() > 0 ||
      (type != ElementType::Int32 && type != ElementType::Int64))
    return std::nullopt;
  StringRef floored = isQuotient ? "select(and(NE(sign(a),sign(b)),NE(remainder(a,b),0)),"
                                   "subtract(divide(a,b),1),divide(a,b))"
                                 : "select(and(NE(LT(remainder(a,b),0),LT(b,0)),"
                                   "NE(remainder(a,b),0)),add(remainder(a,b),b),remainder(a,b))";
  Tensors operands = node.scope.lookUp(truncated->getOperands());
  std::optional<Expr> dividend = node.getKnownValues().find(operands[0], 0);
  std::optional<Expr> divisor = node.getKnownValues().find(operands[1], 0);
  if (!dividend || !divisor || (dividend->isConstant() && divisor->isConstant()) ||
      !provablyLess(0, *divisor) ||
      spell(node.op->getResult(0), truncated->getOperands()) != floored)
    return std::nullopt;
  return isQuotient ? floorDiv(*dividend, *divisor) : mod(*dividend, *divisor);
}

} // namespace tencast::stablehlo
