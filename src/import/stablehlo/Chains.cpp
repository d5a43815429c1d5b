// The tables of such pairs. Every other operation rounds its result, as it does in XLA.
#include "import/stablehlo/Chains.h"

#include "graph/Maps.h"
#include "import/stablehlo/Scalars.h"

namespace tencast::stablehlo {
namespace {

using enum ElementType;

struct Chain {
  StringRef kind;
  /// For the first operands, the kind of operation that gives each. Their operands, and then the
  /// node's others, are those of `compute`.
  std::array<StringRef, 2> producers;
  Scalar (*compute)(ArrayRef<Scalar>);
};

Scalar takeLogOfPower(ArrayRef<Scalar> x) {
  Scalar joined = log(x[0]) * x[1];
  Scalar isFinite = abs(joined) < infinity;
  return select(isFinite, joined, log(x[0].apply<math::PowFOp>(x[1])));
}

Scalar raiseExponential(ArrayRef<Scalar> x) {
  Scalar joined = exp(x[0] * x[1]);
  joined = select(x[0] == 0, 1, joined);
  return select(x[1] == 0, 1, joined);
}

constexpr auto chains = std::to_array<Chain>({
    {"log", {"exponential"}, [](ArrayRef<Scalar> x) { return x[0]; }},
    {"log", {"power"}, takeLogOfPower},
    {"power", {"exponential"}, raiseExponential},
    {"sqrt", {"square"}, [](ArrayRef<Scalar> x) { return abs(x[0]); }},
    {"multiply",
     {"exponential", "exponential"},
     [](ArrayRef<Scalar> x) { return exp(x[0] + x[1]); }},
    {"divide", {"exponential", "exponential"}, [](ArrayRef<Scalar> x) { return exp(x[0] - x[1]); }},
    {"multiply", {"mask"}, [](ArrayRef<Scalar> x) { return select(x[0], x[1], 0); }},
    {"multiply", {"", "mask"}, [](ArrayRef<Scalar> x) { return select(x[1], x[0], 0); }},
});

/// An operation's kind, or `square` or `mask` if it makes one.
std::string classify(Operation *op) {
  if (is(op, "chlo.square") || (is(op, "multiply") && op->getOperand(0) == op->getOperand(1)))
    return "square";
  if (is(op, "convert") && llvm::cantFail(readElementType(op->getOperand(0).getType())) == Bool)
    return "mask";
  return op ? getKind(op) : "";
}

bool isChain(Operation *op, const Chain &chain) {
  return is(op, chain.kind) &&
         llvm::all_of(llvm::zip(op->getOperands(), chain.producers), [](auto pair) {
           auto [operand, producer] = pair;
           return producer.empty() || classify(operand.getDefiningOp()) == producer;
         });
}

bool isAnyOf(Operation *op, std::initializer_list<StringRef> kinds) {
  return op && llvm::is_contained(kinds, getKind(op));
}

bool hasConstantOperand(Node &node, Operation *op) {
  return llvm::any_of(node.scope.lookUp(op->getOperands()), [&](const Tensor &x) {
    return node.getKnownValues().getDependence(x.value) <= Dependence::Weights;
  });
}

/// Whether XLA has no rounded result of `producer` on the way to the node.
bool takesUnrounded(Node &node, Operation *producer, ElementType type) {
  // XLA computes bfloat16 in float32, and a conversion to that takes the result from there.
  if (type == BFloat16)
    return is(node.op, "convert") && node.getResultType() == Float32 &&
           (isArithmetic(producer) ||
            isAnyOf(producer, {"dot", "dot_general", "convolution", "reduce", "reduce_window"}));
  if (type != Float16)
    return false;
  // It turns these divisions into multiplications, and joins constants.
  if (is(node.op, "divide") && isAnyOf(producer, {"divide", "exponential", "power"}))
    return true;
  auto areBoth = [&](std::initializer_list<StringRef> kinds) {
    return isAnyOf(node.op, kinds) && isAnyOf(producer, kinds);
  };
  return (areBoth({"multiply", "divide"}) || areBoth({"add", "subtract"})) &&
         hasConstantOperand(node, node.op) && hasConstantOperand(node, producer);
}

} // namespace

Expected<Tensor> lowerChain(Node &node) {
  ElementType type = node.getResultType();
  const Chain *chain = llvm::find_if(chains, [&](auto &row) { return isChain(node.op, row); });
  if (chain == chains.end() || (type != Float16 && type != Float32 && type != Float64))
    return Tensor();
  Tensors leaves;
  for (auto [operand, producer] : llvm::zip(node.op->getOperands(), chain->producers))
    llvm::append_range(leaves,
                       node.scope.lookUp(producer.empty()
                                             ? ValueRange(operand)
                                             : ValueRange(operand.getDefiningOp()->getOperands())));
  Exprs shape(node.inputs[0].getShape());
  for (Tensor &leaf : leaves) {
    TENCAST_TRY(leaf, node.conform(leaf, shape, "an operand"));
  }
  return node.map(shape, [&](Point &at) {
    auto read = [&](const Tensor &x) { return at.read(x).to(getComputeType(x.type)); };
    return chain->compute(llvm::map_to_vector(leaves, read)).to(type);
  });
}

void skipRounding(Node &node) {
  for (auto [operand, input] : llvm::zip_equal(node.op->getOperands(), node.inputs)) {
    auto map = input.value.getDefiningOp<graph::MapOp>();
    auto rounding =
        map ? map.getBody()->back().getOperand(0).getDefiningOp<arith::TruncFOp>() : nullptr;
    if (rounding && rounding.getIn().getType().isF32() &&
        takesUnrounded(node, operand.getDefiningOp(), input.type))
      input = {graph::extractScalar(rounding.getIn(), map), Float32};
  }
}

} // namespace tencast::stablehlo
