// The pass `lower-updates`.
#include "passes/LowerUpdates.h"

#include "expr/SizeEstimator.h"
#include "graph/Action.h"
#include "graph/Constants.h"
#include "graph/Control.h"
#include "graph/Maps.h"
#include "graph/Pass.h"
#include "graph/Updates.h"
#include "passes/Bodies.h"
#include "passes/SparseWork.h"

#include "llvm/ADT/StringSet.h"

namespace tencast::passes {

using namespace graph;

namespace {

/// A map over this many bytes takes about as long as the further kernels of an update take to
/// start: on the host, and on a GPU.
constexpr int64_t maxMappedBytesOnHost = 4 << 10;
constexpr int64_t maxMappedBytesOnDevice = 256 << 10;
/// A scatter sorts its rows, so it must leave most of the base alone to beat a map.
constexpr int64_t minBasePerScatteredElement = 8;

/// The tensor of one integer that a scalar is, but for its width. Null if there is none.
Value findIndexSource(Value scalar) {
  if (auto widening = scalar.getDefiningOp<arith::ExtSIOp>())
    scalar = widening.getIn();
  auto read = scalar.getDefiningOp<ReadOp>();
  if (!read || !isUnconditional(read) || read.getTensor().getType().getElementCount() != 1)
    return nullptr;
  auto map = read.getTensor().getDefiningOp<MapOp>();
  Value earlier = map ? findIndexSource(map.getYielded()) : nullptr;
  return earlier ? earlier : read.getTensor();
}

/// Turns the starts that are data into dimensions. A box is then a view of its base.
class StartDims {
public:
  explicit StartDims(mlir::func::FuncOp function) {
    for (const Dimension &dim : getSignature(function).dims)
      names.insert(dim.name);
    for (Operation *op : getAllOps(function.front()))
      for (const Expr &dim : getDefinedDims(op))
        names.insert(dim.asAtom()->name);
  }

  void lower(UpdateOp op) {
    op.setOrigin(replaceOperands(op.getOrigin(), [&](const Atom &operand) {
      Value tensor = op.getDynamic()[operand.id];
      auto map = tensor.getDefiningOp<MapOp>();
      Value source = map ? findIndexSource(map.getYielded()) : nullptr;
      return define(source ? source : tensor, operand.lhs);
    }));
    op.getDynamicMutable().clear();
  }

  /// A read at such a start uses its dimension too, which shows that it is of the same box.
  void lower(ReadOp read) const {
    bool staysDynamic = false;
    auto find = [&](const Atom &operand) -> std::optional<Expr> {
      std::optional<Expr> start =
          lookUp(findIndexSource(read.getDynamic()[operand.id]), operand.lhs);
      staysDynamic |= !start;
      return start;
    };
    Exprs position = replaceOperands(read.getPosition(), find);
    if (staysDynamic || !read.getGuards().empty() || !rewrite(read, "read-at-dimension"))
      return;
    read.setPosition(position);
    read.getDynamicMutable().clear();
  }

  bool isEmpty() const { return starts.empty(); }

private:
  struct Start {
    Expr extent;
    Expr value;
  };

  static Exprs replaceOperands(ArrayRef<Expr> exprs,
                               llvm::function_ref<std::optional<Expr>(const Atom &)> replacement) {
    return llvm::map_to_vector<4>(exprs, [&](const Expr &expr) {
      return expr.substitute([&](const Atom &atom) {
        return atom.kind == Atom::Operand ? replacement(atom) : std::nullopt;
      });
    });
  }

  std::optional<Expr> lookUp(Value source, const Expr &extent) const {
    for (const Start &start : starts.lookup(source))
      if (start.extent == extent)
        return start.value;
    return std::nullopt;
  }

  /// The dimension stands right behind its source, and so before all who read that.
  Expr define(Value source, const Expr &extent) {
    if (std::optional<Expr> known = lookUp(source, extent))
      return *known;
    Builder builder(source.getLoc(), source.getContext());
    builder.setInsertionPointAfterValue(source);
    Value wide = source;
    if (!getElementType(source).isInteger(64))
      wide = builder.map({}, [&](Body &body) {
        Value index = body.read(source, Exprs(getTensorType(source).getRank()));
        return body.op<arith::ExtSIOp>(body.getI64Type(), index);
      });
    std::string name;
    for (size_t suffix = names.size(); name.empty() || !names.insert(name).second; ++suffix)
      name = "start" + std::to_string(suffix);
    Expr dim = Expr::symbol(name, {0, std::max<int64_t>(extent.getRange().max - 1, 1)});
    DimOp::create(builder, ArrayRef(dim), wide, /*clamped=*/true);
    return starts[source].emplace_back(Start{extent, minimum(dim, extent - 1)}).value;
  }

  llvm::StringSet<> names;
  llvm::DenseMap<Value, SmallVector<Start, 1>> starts; ///< By their sources.
};

class LowerUpdatesPass : public Pass<LowerUpdatesPass> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(LowerUpdatesPass)
  static constexpr llvm::StringLiteral name = "lower-updates";
  static constexpr llvm::StringLiteral summary = "Choose how each box of a tensor is replaced";

  LowerUpdatesPass() = default;
  LowerUpdatesPass(const LowerUpdatesPass &other) : Pass(other) {}

  Option<bool> onHost{*this, "on-host", llvm::cl::desc("The kernels run on the host"),
                      llvm::cl::init(true)};

  void runOnOperation() override {
    mlir::Block &block = getOperation().front();
    SizeEstimator likely(getSignature(getOperation()));
    narrowToUpdates(block, likely);
    if (getAllOps<UpdateOp>(block).empty())
      return;

    // Ops that are replaced stay behind, dead, so that `constants` never sees a reused address.
    Constants constants(block);
    for (Operation *op : getAllOps(block)) {
      auto update = dyn_cast<UpdateOp>(op);
      Value other = update ? replaceUpdate(update, constants, likely) : nullptr;
      if (other)
        update.replaceAllUsesWith(other);
      constants.update(other ? other.getDefiningOp() : op);
    }
    eraseDeadOps(block);

    StartDims dims(getOperation());
    for (UpdateOp update : getAllOps<UpdateOp>(block))
      dims.lower(update);
    for (MapOp map : getAllOps<MapOp>(block)) {
      for (ReadOp read : getReads(map))
        if (!read.getDynamic().empty() && !dims.isEmpty())
          dims.lower(read);
      inlineViews(map);
    }
    eraseDeadOps(block);
  }

private:
  /// Null if the update is to stay.
  Value replaceUpdate(UpdateOp op, const Constants &constants, const SizeEstimator &likely) const {
    Builder builder(op);
    bool isConstant = !usesDimensions(op) && llvm::all_of(op->getOperands(), [&](Value operand) {
      return constants.isFixed(operand);
    });
    // A loop's update is worth its kernel on the host, where a small loop inlines it.
    bool isRepeated = onHost && op->getParentOfType<LoopOp>() && !coversMost(op);
    bool isSmall = op.getType().getByteSize().getRange().max <=
                   (onHost ? maxMappedBytesOnHost : maxMappedBytesOnDevice);
    if ((isConstant || (isSmall && !isRepeated)) && rewrite(op, "update-by-map"))
      return updateByMap(builder, op);
    if (auto base = op.getBase().getDefiningOp<MapOp>();
        base && getReads(base).empty() && coversMost(op) && rewrite(op, "fill-frame"))
      return updateByConcat(builder, op, [](Value part) { return part; });
    if (onHost || op.getDynamic().empty())
      return nullptr;
    bool isSparse =
        likely(getTensorType(op.getPatch()).getElementCount()) * minBasePerScatteredElement <=
        likely(op.getType().getElementCount());
    return isSparse ? updateByScatter(builder, op) : updateByMap(builder, op);
  }
};

} // namespace

std::unique_ptr<mlir::Pass> createLowerUpdatesPass(bool onHost) {
  auto pass = std::make_unique<LowerUpdatesPass>();
  pass->onHost = onHost;
  return pass;
}

} // namespace tencast::passes
