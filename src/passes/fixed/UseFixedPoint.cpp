// The pass `use-fixed-point`. It starts from each op that turns floats into integers, and replaces
// that op if the floats all come from integers.
#include "passes/fixed/UseFixedPoint.h"

#include "graph/Action.h"
#include "graph/Contraction.h"
#include "graph/Control.h"
#include "graph/Maps.h"
#include "graph/Pass.h"
#include "graph/Sources.h"
#include "passes/Bodies.h"
#include "passes/fixed/Tensors.h"

#include "llvm/ADT/StringExtras.h"

namespace tencast::passes {

using namespace graph;
using fixed::Formula;
using fixed::holdsReals;
using fixed::isReal;

namespace {

constexpr size_t maxNamedNodes = 12;
/// Widening a number, taking its zero point off and scaling it each cost no more than this.
constexpr int64_t maxDequantizationCost = 4;

/// Whether a scalar op needs an FPU. Moving a float does not.
bool isFloatArithmetic(Operation &op) {
  return !isa<ReadOp, YieldOp, arith::ConstantOp, arith::SelectOp, arith::BitcastOp, arith::NegFOp,
              math::AbsFOp>(op) &&
         (llvm::any_of(op.getOperands(), isReal) || llvm::any_of(op.getResults(), isReal));
}

class Converter {
public:
  Converter(mlir::Block &block, bool isSoftFloat)
      : block(block), tensors(block), isSoftFloat(isSoftFloat) {}

  void run() {
    for (Operation *op : getAllOps(block)) {
      if (op->getNumResults() == 0 || tensors.facts.isFixed(op->getResult(0)))
        continue;
      if (isContraction(op) && holdsReals(op->getResult(0)))
        substitute(op, op->getResult(0), tensors.sumIntegers(op), "sum-integers");
      else if (auto map = dyn_cast<MapOp>(op); map && !holdsReals(map))
        visitMap(map);
      else if (auto reduce = dyn_cast<ReduceOp>(op); reduce && reduce.getNumResults() > 1)
        visitSearch(reduce);
    }
    if (isSoftFloat)
      llvm::for_each(block.getTerminator()->getOpOperands(), [&](auto &use) { visitOutput(use); });
    eraseDeadOps(block);
  }

private:
  bool substitute(Operation *op, Value old, Value replacement, StringRef name) {
    if (!replacement)
      note({op}, "left in floats: they do not all come from integers, or fixed point would not be "
                 "precise enough");
    return replacement && rewrite(op, name, [&] { old.replaceAllUsesWith(replacement); });
  }

  void visitMap(MapOp map) {
    if (llvm::none_of(*map.getBody(), isFloatArithmetic) || map.getPinned())
      return;
    // Each part is then quantised where it is made, and written straight into its place.
    if (ConcatOp concat = tensors.distribute(map);
        concat && substitute(map, map, concat, "quantize-parts")) {
      for (Value part : Values(concat.getInputs()))
        visitMap(part.getDefiningOp<MapOp>());
      return;
    }
    Value integers = tensors.rewriteFormula(map, map, std::mem_fn(&Formula::translateInteger));
    if (!substitute(map, map, integers, "use-fixed-point") && isSoftFloat)
      if (Value byBits = tensors.rewriteBody(map, quantizeByBits))
        substitute(map, map, byBits, "quantize-bits");
  }

  /// The quantisation may be followed by integer ops, which pack a type of fewer bits.
  static Value quantizeByBits(Formula &formula, Value yielded) {
    bool hasChanged = false;
    auto ops = llvm::to_vector(llvm::make_pointer_range(*yielded.getParentBlock()));
    for (Operation *op :
         llvm::make_filter_range(ops, llvm::IsaPred<arith::FPToSIOp, arith::FPToUIOp>)) {
      formula.body.setInsertionPoint(op);
      if (Value code = formula.quantizeBits(op->getResult(0))) {
        op->getResult(0).replaceAllUsesWith(code);
        hasChanged = true;
      }
    }
    return hasChanged ? ops.back()->getOperand(0) : nullptr;
  }

  /// For an arg-max, whose other results are indices.
  void visitSearch(ReduceOp reduce) {
    if (!holdsReals(reduce.getResult(0)) || !reduce.getResult(0).use_empty())
      return;
    if (Values results = tensors.pickIntegers(reduce); !results.empty())
      rewrite(reduce, "compare-integers", [&] { reduce->replaceAllUsesWith(results); });
  }

  void visitOutput(mlir::OpOperand &output) {
    Value tensor = output.get();
    if (!getElementType(tensor).isF32() || tensors.facts.isFixed(tensor))
      return;
    if (Value bits = tensors.rewriteFormula(tensor, output.getOwner(),
                                            std::mem_fn(&Formula::translateToBits))) {
      bits.getDefiningOp()->setLoc(tensor.getLoc());
      rewrite(bits.getDefiningOp(), "dequantize-bits", [&] { output.set(bits); });
    }
  }

  mlir::Block &block;
  fixed::Tensors tensors;
  bool isSoftFloat;
};

/// A dequantised tensor with several readers would be stored as floats. The maps that are left in
/// floats compute it themselves instead.
void keepNarrow(mlir::Block &block) {
  fixed::Tensors tensors(block);
  auto isCheap = [&](ReadOp read) {
    auto map = read.getTensor().getDefiningOp<MapOp>();
    return canInline(read) && getByteWidth(read.getType()) > 2 && !tensors.facts.isFixed(map) &&
           getCost(map) <= maxDequantizationCost && tensors.isDequantized(map);
  };
  auto isShared = [&](ReadOp read) {
    return isReal(read) && !getOnlyConsumer(read.getTensor()) && isCheap(read);
  };
  auto readers = llvm::filter_to_vector(getAllOps<MapOp>(block), [&](MapOp map) {
    return !getViewRead(map) && llvm::any_of(getReads(map), isShared);
  });
  for (MapOp map : readers)
    rewrite(map, "keep-narrow", [&] {
      while (llvm::any_of(getReads(map), isCheap))
        llvm::for_each(llvm::filter_to_vector(getReads(map), isCheap), inlineRead);
      simplifyBody(map);
    });
  eraseDeadOps(block);
}

/// Whether a layer has integers for its operands, or weights that come from them.
bool hasQuantizedLayer(mlir::Block &block, const Constants &constants) {
  return llvm::any_of(getAllOps(block), [&](Operation *op) {
    if (!isContraction(op))
      return false;
    Value weights = op->getOperand(1);
    auto isBytes = [](Value source) { return getElementType(source).isInteger(8); };
    return getElementType(weights).isInteger(32) ||
           (constants.isFixed(weights) && llvm::any_of(getSources(weights), isBytes));
  });
}

void warnOfFloats(mlir::func::FuncOp function) {
  Constants constants(function.front());
  if (!hasQuantizedLayer(function.front(), constants))
    return;
  llvm::SetVector<std::string, std::vector<std::string>, std::set<std::string>> nodes;
  for (Operation *op : getAllOps(function.front())) {
    if (op->getNumResults() == 0 || isControl(op) || constants.isFixed(op->getResult(0)))
      continue;
    if (isa<DotOp, ConvOp, LookupOp>(op) && holdsReals(op->getResult(0)))
      nodes.insert_range(getSourceNodes(op->getLoc()));
    for (mlir::Region &region : op->getRegions())
      for (Operation &scalar : llvm::make_filter_range(region.front(), isFloatArithmetic))
        nodes.insert_range(getSourceNodes(scalar.getLoc()));
  }
  if (nodes.empty())
    return;
  std::string names = llvm::join(nodes.getArrayRef().take_front(maxNamedNodes), "', '") + "'";
  if (nodes.size() > maxNamedNodes)
    names += llvm::formatv(" and {0} more", nodes.size() - maxNamedNodes);
  mlir::emitWarning(function.getLoc())
      << "the target has no FPU, and these nodes of the quantised model compute in floats, which "
         "is slow: '"
      << names << "; quantise their inputs and results, with constant scales";
}

class UseFixedPointPass : public Pass<UseFixedPointPass> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(UseFixedPointPass)
  static constexpr llvm::StringLiteral name = "use-fixed-point";
  static constexpr llvm::StringLiteral summary = "Compute quantised tensors with no floats";

  explicit UseFixedPointPass(bool isSoft) { isSoftFloat = isSoft; }
  /// MLIR copies the options' values itself.
  UseFixedPointPass(const UseFixedPointPass &other) : Pass(other) {}

  void runOnOperation() override {
    Converter(getOperation().front(), isSoftFloat).run();
    keepNarrow(getOperation().front());
    if (isSoftFloat)
      warnOfFloats(getOperation());
  }

private:
  Option<bool> isSoftFloat{*this, "soft-float", llvm::cl::desc("The target has no FPU")};
};

} // namespace

std::unique_ptr<mlir::Pass> createUseFixedPointPass(bool isSoftFloat) {
  return std::make_unique<UseFixedPointPass>(isSoftFloat);
}

} // namespace tencast::passes
