// Follows each element of an output back through maps and concatenations, to the input that it is a
// copy of. So it does not matter with which operators a model writes a shift.
#include "graph/Builder.h"
#include "graph/Control.h"
#include "graph/Maps.h"
#include "interpreter/Interpreter.h"
#include "passes/Windows.h"

#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/Endian.h"

namespace tencast::passes {

using namespace graph;

namespace {

/// A shift is a few ops: a concatenation and a slice, with reshapes and casts around them. A search
/// that visits more than this, or whose positions grow longer, has strayed into the model's layers.
constexpr int maxVisits = 512;
constexpr int64_t maxTracedAtoms = 32;
/// Expressions of numbers that fit this many bits cannot overflow.
constexpr unsigned maxIndexBits = 28;

bool isTooLong(ArrayRef<Expr> position) {
  int64_t atoms = 0;
  for (const Expr &index : position)
    index.walk([&](const Atom &) { ++atoms; });
  return atoms > maxTracedAtoms;
}

/// `first + step * index`, if a list of constants is that.
std::optional<Expr> readProgression(Value list, const Expr &index) {
  std::optional<HostTensor> tensor = llvm::expectedToOptional(interpreter::evaluateConstant(list));
  if (!tensor || tensor->getElementCount() == 0)
    return std::nullopt;
  auto get = [&](int64_t at) -> int64_t {
    using llvm::support::endian::read;
    const char *bytes = tensor->data.get() + at * getInfo(tensor->type).bytes;
    return tensor->type == ElementType::Int64 ? read<int64_t, llvm::endianness::little>(bytes)
                                              : read<int32_t, llvm::endianness::little>(bytes);
  };
  int64_t step = 0;
  for (int64_t at : llvm::seq(tensor->getElementCount())) {
    if (!llvm::isInt<maxIndexBits>(get(at)))
      return std::nullopt;
    step = at == 1 ? get(1) - get(0) : step;
    if (get(at) != get(0) + step * at)
      return std::nullopt;
  }
  return get(0) + step * index;
}

/// The value of an integer in a map's body, at `position` of that map.
std::optional<Expr> traceIndex(Value scalar, ArrayRef<Expr> position, int &visits) {
  using Result = std::optional<Expr>;
  if (++visits > maxVisits || !(scalar.getType().isInteger(64) || scalar.getType().isInteger(32)))
    return std::nullopt;
  auto trace = [&](Value operand) { return traceIndex(operand, position, visits); };
  Result result =
      llvm::TypeSwitch<Operation *, Result>(scalar.getDefiningOp())
          .Case([&](IndexOp index) { return index.getExpr().compose(position); })
          .Case([](arith::ConstantOp constant) {
            return Expr(cast<mlir::IntegerAttr>(constant.getValue()).getInt());
          })
          .Case<arith::ExtSIOp, arith::TruncIOp>([&](auto cast) { return trace(cast.getIn()); })
          .Case<arith::AddIOp, arith::SubIOp, arith::MulIOp>([&](Operation *op) -> Result {
            Result lhs = trace(op->getOperand(0));
            Result rhs = trace(op->getOperand(1));
            if (!lhs || !rhs)
              return std::nullopt;
            return isa<arith::MulIOp>(op) ? *lhs * *rhs
                                          : *lhs + (isa<arith::SubIOp>(op) ? -*rhs : *rhs);
          })
          .Case([&](arith::SelectOp choice) -> Result {
            auto test = choice.getCondition().getDefiningOp<arith::CmpIOp>();
            if (!test || test.getPredicate() != arith::CmpIPredicate::slt)
              return std::nullopt;
            Result lhs = trace(test.getLhs());
            Result rhs = trace(test.getRhs());
            if (lhs && rhs && provablyLess(*lhs, *rhs))
              return trace(choice.getTrueValue());
            return lhs && rhs && (*lhs - *rhs).isNonNegative() ? trace(choice.getFalseValue())
                                                               : std::nullopt;
          })
          .Case([&](ReadOp read) -> Result {
            Operation *source = read.getTensor().getDefiningOp();
            if (!isUnconditional(read) ||
                !llvm::isa_and_present<MapOp, ConstantOp, WeightOp>(source))
              return std::nullopt;
            if (auto map = dyn_cast<MapOp>(source))
              return traceIndex(map.getYielded(), compose(read.getPosition(), position), visits);
            return readProgression(read.getTensor(), getDenseOffset(read).compose(position));
          })
          .Default(Result());
  bool fits = result && (result->isConstant() ? llvm::isInt<maxIndexBits>(result->getConstantTerm())
                                              : llvm::isInt<32>(result->getRange().min) &&
                                                    llvm::isInt<32>(result->getRange().max));
  return fits ? result : std::nullopt;
}

/// Asks `isWanted` of each input that an element of `output` may come from, with the position
/// there, until it says yes. The nearest come first.
void searchSources(Value output,
                   llvm::function_ref<bool(mlir::BlockArgument, const Exprs &)> isWanted) {
  std::vector<std::pair<Value, Exprs>> queue{{output, getIndices(getShape(output))}};
  for (size_t next = 0; next < std::min<size_t>(queue.size(), maxVisits); ++next) {
    auto [tensor, position] = queue[next];
    if (auto input = dyn_cast<mlir::BlockArgument>(tensor); input && isWanted(input, position))
      return;
    if (isTooLong(position))
      continue;
    if (auto concat = tensor.getDefiningOp<ConcatOp>()) {
      for (Value part : concat.getInputs()) {
        queue.emplace_back(part, position);
        position[concat.getAxis()] += -getShape(part)[concat.getAxis()];
      }
    } else if (auto map = tensor.getDefiningOp<MapOp>()) {
      for (ReadOp read : map.getOps<ReadOp>())
        if (std::optional<Exprs> at = resolvePosition(read))
          queue.emplace_back(read.getTensor(), compose(*at, position));
    }
  }
}

/// Shows that a box of an output is an exact copy of an input, `distance` further along `axis`.
class CopyProof {
public:
  CopyProof(Value output, Value input, int64_t axis, Expr distance)
      : output(output), input(input), axis(axis), distance(std::move(distance)) {}

  /// States that are stacked into one tensor are shown part by part.
  bool holds(Exprs corner, Exprs extents) {
    Exprs position = getIndices(extents);
    for (auto [index, first] : llvm::zip_equal(position, corner))
      index += first;
    expected = position;
    expected[axis] += distance;
    nodes.assign(1, Node());
    cut.reset();
    visits = 0;
    if (std::optional<size_t> root = traceTensor(output, position))
      return *root == copiedElement || keepsEveryByte(*root);
    if (!cut)
      return false;
    auto [across, at] = *cut;
    Exprs first = extents;
    first[across] = at;
    if (!holds(corner, first))
      return false;
    corner[across] += at;
    extents[across] += -at;
    return holds(corner, extents);
  }

private:
  /// A constant, an op on earlier nodes, or with neither the input's element.
  struct Node {
    mlir::Attribute constant;
    Operation *op = nullptr;
    SmallVector<size_t, 3> operands;
  };
  using Traced = std::optional<size_t>;
  using Known = llvm::DenseMap<Value, Traced>;
  static constexpr size_t copiedElement = 0;

  Traced add(Node node) {
    nodes.push_back(std::move(node));
    return nodes.size() - 1;
  }

  /// Nothing if that differs within the box.
  static std::optional<bool> allHold(ArrayRef<Expr> guards) {
    if (llvm::any_of(guards, [](const Expr &guard) { return provablyLess(guard, 0); }))
      return false;
    return llvm::all_of(guards, std::mem_fn(&Expr::isNonNegative)) ? std::optional(true)
                                                                   : std::nullopt;
  }

  Traced traceTensor(Value tensor, const Exprs &position) {
    if (++visits > maxVisits || isTooLong(position))
      return std::nullopt;
    if (tensor == input) {
      auto isSame = [](const Expr &lhs, const Expr &rhs) { return lhs.recombine() == rhs; };
      return llvm::all_of_zip(position, expected, isSame) ? Traced(copiedElement) : std::nullopt;
    }
    if (auto concat = tensor.getDefiningOp<ConcatOp>())
      return traceConcat(concat, position);
    if (auto map = tensor.getDefiningOp<MapOp>()) {
      Known known;
      return traceScalar(map.getYielded(), position, known);
    }
    auto constant = tensor.getDefiningOp<ConstantOp>();
    auto dense = constant ? dyn_cast<mlir::DenseElementsAttr>(constant.getValue()) : nullptr;
    return dense && dense.isSplat() ? add({dense.getSplatValue<mlir::Attribute>()}) : std::nullopt;
  }

  Traced traceConcat(ConcatOp concat, Exprs position) {
    Expr &index = position[concat.getAxis()];
    for (Value part : concat.getInputs()) {
      const Expr &extent = getShape(part)[concat.getAxis()];
      std::optional<bool> isInside = allHold({extent - 1 - index});
      if (isInside == true)
        return traceTensor(part, position);
      if (!isInside) {
        noteCut(index - extent);
        break;
      }
      index += -extent;
    }
    return std::nullopt;
  }

  /// The box must be cut where `margin` turns from negative to zero.
  void noteCut(const Expr &margin) {
    Expr variable = margin - margin.getConstantTerm();
    const Atom *index = variable.asAtom();
    if (index && index->kind == Atom::Index && index->id != axis && index->lhs.isConstant())
      cut = {index->id, -margin.getConstantTerm()};
  }

  Traced traceScalar(Value scalar, const Exprs &position, Known &known) {
    if (auto found = known.find(scalar); found != known.end())
      return found->second;
    Traced traced = traceOp(scalar.getDefiningOp(), position, known);
    return known[scalar] = traced;
  }

  Traced traceOp(Operation *op, const Exprs &position, Known &known) {
    mlir::Builder builder(op);
    if (auto constant = dyn_cast<arith::ConstantOp>(op))
      return add({constant.getValue()});
    if (auto within = dyn_cast<WithinOp>(op)) {
      std::optional<bool> isInside = allHold(compose(within.getGuards(), position));
      return isInside ? add({builder.getBoolAttr(*isInside)}) : std::nullopt;
    }
    if (auto read = dyn_cast<ReadOp>(op)) {
      std::optional<Exprs> at = resolvePosition(read);
      std::optional<bool> isInside =
          at ? allHold(compose(read.getGuards(), position)) : std::nullopt;
      if (!at || !isInside)
        return std::nullopt;
      return *isInside ? traceTensor(read.getTensor(), compose(*at, position))
                       : add({builder.getZeroAttr(read.getType())});
    }
    if (op->getNumOperands() == 0 || op->getNumResults() != 1)
      return std::nullopt;

    Node node{.op = op};
    for (Value operand : op->getOperands()) {
      Traced traced = traceScalar(operand, position, known);
      if (!traced)
        return std::nullopt;
      if (auto choice = dyn_cast_or_null<mlir::BoolAttr>(nodes[*traced].constant);
          choice && isa<arith::SelectOp>(op) && node.operands.empty())
        return traceScalar(op->getOperand(choice.getValue() ? 1 : 2), position, known);
      node.operands.push_back(*traced);
    }
    const Node &source = nodes[node.operands[0]];
    if (isa<arith::TruncFOp, arith::TruncIOp>(op) && isWidening(source.op) &&
        source.op->getOperandTypes() == op->getResultTypes())
      return source.operands[0];
    return add(node);
  }

  /// Quantised state may be dequantised, and quantised again.
  bool keepsEveryByte(size_t root) const {
    Type type = getElementType(input);
    if (!type.isInteger(8))
      return false;
    SmallVector<mlir::Attribute> values(nodes.size());
    return llvm::all_of(llvm::seq(INT8_MIN, INT8_MAX + 1), [&](int byte) {
      values[copiedElement] = mlir::IntegerAttr::get(type, byte);
      for (size_t id = copiedElement + 1; id <= root; ++id) {
        auto operands =
            llvm::map_to_vector(nodes[id].operands, [&](size_t from) { return values[from]; });
        values[id] = nodes[id].op ? mlir::Attribute(interpreter::foldScalar(nodes[id].op, operands))
                                  : nodes[id].constant;
      }
      return values[root] == values[copiedElement];
    });
  }

  Value output;
  Value input;
  int64_t axis;
  Expr distance;

  Exprs expected; ///< Where the input must be read.
  std::vector<Node> nodes;
  /// An axis of the box, and where along it a concatenation changes its part.
  std::optional<std::pair<int64_t, int64_t>> cut;
  int visits = 0;
};

/// `position` is where some element of the output comes from, which suggests the distance.
std::optional<SlidingWindow> findShift(Value output, mlir::BlockArgument input,
                                       const Exprs &position) {
  ArrayRef<Expr> shape = getShape(input);
  for (auto [axis, index] : llvm::enumerate(getIndices(shape))) {
    Expr distance = position[axis].recombine() - index;
    bool isUniform = distance != 0 && shape[axis].isConstant();
    distance.walk([&](const Atom &atom) { isUniform &= atom.kind != Atom::Index; });
    bool isInFront = !distance.isNonNegative();
    Expr block = isInFront ? -distance : distance;
    if (!isUniform || !block.isNonNegative() || (block - shape[axis]).isNonNegative())
      continue;
    // The elements that stay. For a free block, the box also holds those that have just left.
    Exprs corner(shape.size());
    Exprs extents(shape);
    corner[axis] = isInFront || !block.isConstant() ? -distance : 0;
    extents[axis] += -block.asConstant().value_or(0);
    if (CopyProof(output, input, int64_t(axis), distance).holds(corner, extents))
      return SlidingWindow{
          input, 0, {int64_t(axis), minimum(block, shape[axis]), isInFront}, block};
  }
  return std::nullopt;
}

} // namespace

std::optional<Exprs> resolvePosition(ReadOp read) {
  if (read.getDynamic().empty())
    return Exprs(read.getPosition());
  if (!read.getGuards().empty())
    return std::nullopt;
  Exprs indices = getIndices(cast<MapOp>(read->getParentOp()).getShape());
  bool isKnown = true;
  auto resolve = [&](const Atom &atom) -> std::optional<Expr> {
    if (atom.kind != Atom::Operand)
      return std::nullopt;
    int visits = 0;
    std::optional<Expr> index = traceIndex(read.getDynamic()[atom.id], indices, visits);
    isKnown &= index && index->isNonNegative() && provablyLess(*index, atom.lhs);
    return index;
  };
  Exprs position = llvm::map_to_vector<4>(read.getPosition(),
                                          [&](const Expr &at) { return at.substitute(resolve); });
  return isKnown ? std::optional(position) : std::nullopt;
}

SmallVector<SlidingWindow> findWindows(mlir::func::FuncOp function) {
  Signature signature = getSignature(function);
  SmallVector<SlidingWindow> windows;
  for (auto [number, output] : llvm::enumerate(function.front().back().getOperands())) {
    const Placeholder &port = signature.outputs[number];
    auto mayPair = [&](mlir::BlockArgument input) {
      const Placeholder &other = signature.inputs[input.getArgNumber()];
      return input.getType() == output.getType() && other.capacity.empty() &&
             other.length == Length::Whole &&
             (other.slot == port.slot ||
              (!signature.isUpdated(port.slot) && !signature.isUpdated(other.slot))) &&
             std::ranges::count(windows, input, &SlidingWindow::input) == 0;
    };
    if (!port.capacity.empty() || getTensorType(output).getElementCount() == 0 ||
        llvm::none_of(function.getArguments(), mayPair))
      continue;
    std::optional<SlidingWindow> found;
    searchSources(output, [&](mlir::BlockArgument input, const Exprs &position) {
      found = mayPair(input) ? findShift(output, input, position) : std::nullopt;
      return found.has_value();
    });
    if (found)
      windows.emplace_back(*found).output = number;
  }
  return windows;
}

} // namespace tencast::passes
