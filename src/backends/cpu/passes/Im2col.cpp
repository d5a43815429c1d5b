// Writes a convolution as a dot, and lays that dot's operands out.
#include "backends/cpu/passes/Im2col.h"

#include "backends/cpu/passes/NarrowTensors.h"
#include "backends/cpu/schedule/Im2col.h"
#include "graph/Action.h"
#include "graph/Builder.h"
#include "graph/Contraction.h"
#include "graph/Maps.h"
#include "graph/Ranges.h"
#include "graph/Sources.h"
#include "passes/Bodies.h"

namespace tencast::cpu {

using namespace graph;

namespace {

/// Widening a number, padding it and moving its zero point costs no more than this in each map.
constexpr int64_t maxRedoneCost = 8;

ElementType getNarrowestType(Value operand) {
  Interval range = getValueRange(operand);
  if (fitsSigned(range, 8))
    return ElementType::Int8;
  return fitsSigned(range, 16) ? ElementType::Int16 : ElementType::Int32;
}

/// Whether a read is better done from what its tensor is made of: that is narrower, or only moved.
bool isWorthRedoing(ReadOp read) {
  if (!canInline(read) || !read.getDynamic().empty())
    return false;
  auto source = read.getTensor().getDefiningOp<MapOp>();
  return llvm::all_of(
             *source.getBody(),
             llvm::IsaPred<ReadOp, WithinOp, arith::ConstantOp, arith::SelectOp, YieldOp>) ||
         (read.getType().isInteger(32) && getCost(source) <= maxRedoneCost &&
          llvm::all_of(getReads(source), [](ReadOp inner) { return inner.getType().isInteger(); }));
}

class Im2colWriter {
public:
  explicit Im2colWriter(Operation *op)
      : op(op), builder(op), shape(op), summed(shape.getSummedExtents()), depth(product(summed)) {}

  /// [batch..., rows..., depth]
  Value listWindows(ElementType type) {
    Exprs extents = shape.batch;
    llvm::append_range(extents, shape.rows);
    extents.push_back(depth);
    auto compute = [&](Body &body) {
      Exprs at(ArrayRef(body.getPosition()).drop_back());
      llvm::append_range(at, delinearize(body.getPosition().back(), summed));
      at.push_back(0);
      Value wide = body.read(op->getOperand(0), compose(shape.lhsPosition, at),
                             compose(shape.lhsGuards, at));
      if (type == ElementType::Int32)
        return wide;
      // This shows the emitter the range, however the number is computed.
      Value number = body.op<arith::TruncIOp>(getScalarType(body.getContext(), type), wide);
      return body.op<arith::ExtSIOp>(wide.getType(), number);
    };
    auto windows = builder.map(extents, compute).getDefiningOp<MapOp>();
    while (llvm::any_of(getReads(windows), isWorthRedoing))
      llvm::for_each(llvm::filter_to_vector(getReads(windows), isWorthRedoing), inlineRead);
    passes::simplifyBody(windows);
    return windows;
  }

  /// [batch..., depth, columns], as a view of [batch..., panel, step, column in panel, in step].
  Value packWeights(ElementType type, int64_t width, int64_t group, Constants &constants) {
    Value weights = op->getOperand(1);
    MapOp codes = narrow(builder, weights, getScalarType(op->getContext(), type));
    constants.inlineWideReads(codes);
    // Weights of nine bits grow, and would otherwise not count as a constant.
    codes.setPinned(constants.isFixed(weights) && type != ElementType::Int8);

    Exprs extents = shape.batch;
    extents.append({ceilDiv(shape.columns, width), ceilDiv(depth, group), width, group});
    Value packed = builder.map(extents, [&](Body &body) {
      ArrayRef<Expr> inner = ArrayRef(body.getPosition()).take_back(4);
      Expr term = inner[1] * group + inner[3];
      Expr column = inner[0] * width + inner[2];
      Exprs at(ArrayRef(body.getPosition()).drop_back(4));
      at.append(shape.rows.size(), 0);
      llvm::append_range(at, delinearize(term, summed));
      at.push_back(column);
      return body.read(codes, compose(shape.rhsPosition, at),
                       {depth - 1 - term, shape.columns - 1 - column});
    });
    packed.getDefiningOp<MapOp>().setPinned(true);

    extents.pop_back_n(4);
    extents.append({depth, shape.columns});
    return builder.map(extents, [&](Body &body) {
      Exprs at = body.getPosition();
      Expr column = at.pop_back_val();
      Expr term = at.pop_back_val();
      at.append(
          {floorDiv(column, width), floorDiv(term, group), mod(column, width), mod(term, group)});
      return body.op<arith::ExtSIOp>(body.getI32Type(), body.read(packed, at));
    });
  }

  Operation *replaceByDot(Value lhs, Value rhs) {
    Value sums = builder.dot(lhs, rhs);
    Value result = sums;
    if (isa<ConvOp>(op))
      result = builder.view(sums, getShape(op->getResult(0)), [&](Exprs at) {
        at.insert(at.begin(), floorDiv(at.back(), shape.columns));
        at.back() = mod(at.back(), shape.columns);
        return at;
      });
    op->getResult(0).replaceAllUsesWith(result);
    return sums.getDefiningOp();
  }

private:
  Operation *op;
  Builder builder;
  Contraction shape;
  Exprs summed;
  Expr depth;
};

} // namespace

bool scheduleIm2col(Operation *contraction, const Machine &machine, const SizeEstimator &likely,
                    Constants &constants) {
  if (!suitsIm2col(contraction, machine) ||
      !getElementType(contraction->getResult(0)).isInteger(32))
    return false;
  ElementType lhs = getNarrowestType(contraction->getOperand(0));
  ElementType rhs = getNarrowestType(contraction->getOperand(1));
  if (rhs == ElementType::Int32 || !rewrite(contraction, "im2col"))
    return false;
  Im2colSchedule schedule = chooseIm2col(contraction, lhs, rhs, machine, likely);
  // Entry points that share a weight must pack it alike.
  int64_t width = schedule.tileColumns;
  if (constants.isFixed(contraction->getOperand(1)))
    width = agreeOnPacking(contraction->getOperand(1), "panel", width);
  Im2colWriter writer(contraction);
  Value windows = writer.listWindows(lhs);
  Value weights = writer.packWeights(rhs, width, schedule.getGroup(), constants);
  setSchedule(writer.replaceByDot(windows, weights), schedule);
  return true;
}

} // namespace tencast::cpu
