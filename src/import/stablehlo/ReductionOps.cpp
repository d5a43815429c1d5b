// Reductions, over axes and over windows. A region that is known to be associative and commutative
// may go in any order; any other goes in order, from its initial value.
#include "graph/Scans.h"
#include "import/stablehlo/Scalars.h"
#include "import/stablehlo/ScatterRows.h"
#include "import/stablehlo/Window.h"

#include "llvm/ADT/StringSwitch.h"

namespace tencast::stablehlo {
namespace {

using enum ElementType;

/// `select_and_scatter` compares up to this many taps in one map.
constexpr int64_t maxUnrolledTaps = 32;
/// A longer running total goes in float64. Its error grows with its length, and XLA's does not.
constexpr int64_t maxFloat32Total = 1024;
/// The operands of a dynamic window: its sizes, its strides, two dilations and its padding.
constexpr size_t windowOperands = 5;

/// A region as text: each op's kind, its direction if it compares, and its operands' numbers.
std::string spell(mlir::Region &region) {
  llvm::DenseMap<Value, size_t> numbers;
  for (Value argument : region.getArguments())
    numbers.try_emplace(argument, numbers.size() + 1);
  std::string text;
  for (Operation &op : region.front()) {
    text += is(&op, "compare") ? readEnum(&op, "comparison_direction").str() : getKind(&op);
    if (readEnum(&op, "compare_type") == "TOTALORDER")
      text += "!";
    for (Value operand : op.getOperands())
      text += " " + std::to_string(numbers.lookup(operand));
    text += ";";
    for (Value result : op.getResults())
      numbers.try_emplace(result, numbers.size() + 1);
  }
  return text;
}

/// A region of one op that the graph may reorder.
struct Monoid {
  static std::optional<Monoid> find(mlir::Region &region, ElementType type) {
    std::string text = spell(region);
    StringRef kind = text;
    if (!kind.consume_back(" 1 2;return 3;") && !kind.consume_back(" 2 1;return 3;"))
      return std::nullopt;
    bool isBool = type == Bool;
    return llvm::StringSwitch<std::optional<Monoid>>(kind)
        .Case("add", Monoid{isBool ? Reduction::Max : Reduction::Sum, type})
        .Case("multiply", Monoid{Reduction::Product, type})
        .Case("maximum", Monoid{Reduction::Max, type})
        .Case("minimum", Monoid{Reduction::Min, type})
        .Case("or", isBool ? std::optional(Monoid{Reduction::Max, type}) : std::nullopt)
        .Case("and", isBool ? std::optional(Monoid{Reduction::Min, type}) : std::nullopt)
        .Default(std::nullopt);
  }

  bool isNeutral(Value initial) const {
    bool isMax = reduction == Reduction::Max;
    double neutral = reduction == Reduction::Sum       ? 0
                     : reduction == Reduction::Product ? 1
                     : isFloat(type) ? (isMax ? -infinity : infinity)
                                     : double(isMax ? getLimits(type).min : getLimits(type).max);
    // A double cannot tell the ends of 64 bits from their neighbours.
    return findSplat(initial) == neutral && (isFloat(type) || std::abs(neutral) < 0x1p53);
  }

  Reduction reduction;
  ElementType type;
};

class Reducer {
public:
  explicit Reducer(Node &node, size_t listCount = 0)
      : node(node), region(node.op->getRegion(0)), count((node.inputs.size() - listCount) / 2),
        inputs(ArrayRef(node.inputs).take_front(count)),
        initial(ArrayRef(node.inputs).slice(count, count)),
        lists(ArrayRef(node.inputs).take_back(listCount)) {}

  Expected<Tensors> lowerReduce() {
    TENCAST_CHECK(prepare());
    Ints axes = readInts(node.op, "dimensions");
    TENCAST_CHECK(expectAxes({axes}, inputs[0].getRank()));
    llvm::sort(axes);
    return reduce(axes);
  }

  Expected<Tensors> lowerReduceWindow() {
    TENCAST_CHECK(prepare());
    TENCAST_TRY(Window window, lists.empty() ? readStaticWindow() : readDynamicWindow());
    for (const WindowAxis &axis : window)
      TENCAST_CHECK(node.require(axis.size - 1, "the window is empty"));
    if (std::optional<Tensors> totals = accumulate(window))
      return *totals;

    Exprs shape;
    Ints taps;
    for (const WindowAxis &axis : window) {
      shape.push_back(axis.getOutputs());
      if (axis.size != 1) {
        taps.push_back(std::ssize(shape));
        shape.push_back(axis.size);
      }
    }
    TENCAST_CHECK(checkShape(shape));
    auto padded = llvm::map_to_vector(window, std::mem_fn(&WindowAxis::input));
    for (auto [part, input, first] : llvm::enumerate(inputs, initial)) {
      Tensor x = monoid ? node.widen(input) : input;
      input = node.map(shape, [&](Point &at) {
        ArrayRef<Expr> rest = at.getPosition();
        Exprs position;
        for (const WindowAxis &axis : window) {
          Expr output = rest.consume_front();
          position.push_back(axis.locate(output, axis.size != 1 ? rest.consume_front() : 0));
        }
        return readPadded(at, x, padded, position,
                          monoid ? at.constant(x.type, getIdentity(part, x.type)) : at.read(first));
      });
    }
    return reduce(taps);
  }

private:
  Expected<Window> readStaticWindow() {
    TENCAST_TRY(Ints given, node.getList("window_dimensions", inputs[0].getRank()));
    return readWindow(node, inputs[0].getShape(), Exprs(given.begin(), given.end()),
                      "base_dilations", "window_dilations");
  }

  Expected<Window> readDynamicWindow() {
    int64_t rank = inputs[0].getRank();
    TENCAST_TRY(Exprs sizes, node.getSizes(lists[0], rank));
    TENCAST_TRY(Window window, readWindow(node, inputs[0].getShape(), sizes, "", "", lists[4]));
    TENCAST_TRY(Exprs strides, node.getSizes(lists[1], rank));
    TENCAST_TRY(Exprs inputSteps, node.getSizes(lists[2], rank));
    TENCAST_TRY(Exprs windowSteps, node.getSizes(lists[3], rank));
    for (auto [axis, stride, inputStep, windowStep] :
         llvm::zip_equal(window, strides, inputSteps, windowSteps)) {
      TENCAST_CHECK(node.require({stride - 1, inputStep - 1, windowStep - 1},
                                 "a stride or a dilation is not positive"));
      if (!stride.isConstant() || !windowStep.isConstant())
        return needsFixedDims("a window's strides and dilations must be known");
      axis.stride = stride.getConstantTerm();
      axis.dilation = windowStep.getConstantTerm();
      axis.input.dilation = inputStep;
      TENCAST_CHECK(settle(node, axis));
    }
    return window;
  }

  Error prepare() {
    TENCAST_CHECK(expect(node.inputs.size() == 2 * count + lists.size() &&
                             getOwnOperands(node.op).size() == node.getComplexInputs().size(),
                         "an initial value for each input"));
    TENCAST_CHECK(conformAll(node, inputs));
    for (auto [index, input, first] : llvm::enumerate(inputs, initial)) {
      TENCAST_CHECK(expect(first.getRank() == 0, "an initial value is a scalar"));
      TENCAST_TRY(input, promote(node, input, index));
      TENCAST_TRY(first, promote(node, first, index));
    }
    SmallVector<ElementType> types = getTypes(inputs);
    TENCAST_CHECK(
        checkScalarRegion(region, llvm::to_vector(llvm::concat<ElementType>(types, types)), types));
    monoid = region.getNumArguments() == 2 ? Monoid::find(region, types[0]) : std::nullopt;
    // The order of complex numbers has no neutral element.
    if (monoid && count == 2 && monoid->reduction > Reduction::Product)
      monoid.reset();
    return Error::success();
  }

  /// Of a monoid. That of complex numbers has no imaginary part.
  mlir::TypedAttr getIdentity(size_t part, ElementType holder) {
    return node.getIdentity(part == 0 ? monoid->reduction : Reduction::Sum, monoid->type, holder);
  }

  /// Of a monoid: combines the initial value with a result.
  Tensors finish(Tensors totals) {
    for (Tensor &total : totals)
      total = node.cast(total, monoid->type);
    if (monoid->isNeutral(node.op->getOperand(1)))
      return totals;
    auto combine = [&](Point &at) {
      Scalars arguments;
      for (const Tensor &x : llvm::concat<Tensor>(initial, totals))
        arguments.push_back(at.read(x));
      Scalars parts = evaluate(at, region, arguments);
      return count == 2 ? Complex(parts[0], parts[1]) : Complex(parts[0]);
    };
    return mapComplex(node, totals[0].getShape(), combine).getParts();
  }

  Tensors reduceByMonoid(ArrayRef<int64_t> axes) {
    Tensors totals = inputs;
    if (count == 1) {
      totals = {node.reduce(inputs[0], axes, monoid->reduction)};
    } else if (!axes.empty()) {
      Values parts = node.getBuilder().reduce(
          getValues(inputs), axes, {getIdentity(0, monoid->type), getIdentity(1, monoid->type)},
          fromRegion(region, inputs));
      totals = toTensors(parts, inputs);
    }
    for (Tensor &total : totals)
      total = node.squeeze(total, axes);
    return finish(totals);
  }

  /// JAX's `argmax` is not commutative where there are several NaNs.
  std::optional<Reduction> findArgExtremum(ArrayRef<int64_t> axes) const {
    std::string text = spell(region);
    StringRef direction = text;
    Operation *indices = count == 2 ? node.op->getOperand(1).getDefiningOp() : nullptr;
    if (!direction.consume_back(" 1 3;NE 1 1;or 5 6;EQ 1 3;LT 2 4;and 8 9;or 7 10;select 7 1 "
                                "3;select 11 2 4;return 12 13;") ||
        !is(indices, "iota") || axes != ArrayRef(readInt(indices, "iota_dimension")) ||
        !provablyLess(0, inputs[0].getExtent(axes[0])) || findSplat(node.op->getOperand(3)) != 0 ||
        (direction != "GT" && direction != "LT"))
      return std::nullopt;
    Monoid extremum{direction == "GT" ? Reduction::Max : Reduction::Min, inputs[0].type};
    return extremum.isNeutral(node.op->getOperand(2)) ? std::optional(extremum.reduction)
                                                      : std::nullopt;
  }

  Expected<Tensors> reduce(ArrayRef<int64_t> axes) {
    if (monoid)
      return reduceByMonoid(axes);
    if (std::optional<Reduction> extremum = findArgExtremum(axes)) {
      auto [best, place] = node.reduceWithIndex(inputs[0], inputs[1], axes, *extremum, false);
      return Tensors{node.squeeze(node.cast(best, inputs[0].type), axes),
                     node.squeeze(place, axes)};
    }
    Ints order = getOtherAxes({axes}, inputs[0].getRank());
    Exprs kept = graph::permute(inputs[0].getShape(), order);
    Expr length = product(graph::permute(inputs[0].getShape(), axes));
    order.insert(order.begin(), axes.begin(), axes.end());
    for (auto [input, first] : llvm::zip_equal(inputs, initial)) {
      Tensor lines = node.reshape(node.transpose(input, order), join({length, kept}));
      TENCAST_TRY(input, node.concat({node.broadcast(first, join({Expr(1), kept})), lines}, 0));
      if (mayDrift(input.type, length))
        input = node.cast(input, Float64);
    }
    Tensors totals =
        toTensors(node.getBuilder().scan(getValues(inputs), 0, fromRegion(region, inputs)), inputs);
    for (auto [total, first] : llvm::zip_equal(totals, initial))
      total = node.cast(node.reshape(node.sliceAxis(total, 0, length, 1), kept), first.type);
    return totals;
  }

  /// Whether the region may add up many floats, if it goes along a line in order.
  bool mayDrift(ElementType type, const Expr &length) const {
    return isFloat(type) && !provablyLess(length, maxFloat32Total + 1) &&
           llvm::any_of(region.front(), [](Operation &op) { return is(&op, "add"); });
  }

  /// JAX writes a running total as a window as long as its axis.
  std::optional<Tensors> accumulate(const Window &window) {
    auto isIdle = [](const WindowAxis &axis) {
      return axis.size == 1 && axis.input.low == 0 && axis.input.high == 0;
    };
    auto isDense = [](const WindowAxis &axis) {
      return axis.stride == 1 && axis.dilation == 1 && axis.input.dilation == 1;
    };
    const WindowAxis *along = llvm::find_if_not(window, isIdle);
    if (llvm::count_if(window, isIdle) + 1 != std::ssize(window) ||
        !llvm::all_of(window, isDense) || along->size != along->input.extent ||
        along->input.low + along->input.high != along->size - 1 ||
        along->input.low * along->input.high != 0 || (!monoid && !startsAtMinusInfinity()))
      return std::nullopt;
    int64_t axis = along - window.begin();
    auto orient = [&](const Tensor &x) {
      return along->input.high == 0 ? x : node.reverse(x, axis);
    };
    ElementType type = inputs[0].type;
    Tensors lines;
    for (const Tensor &input : inputs)
      lines.push_back(
          node.cast(orient(input), mayDrift(type, along->size) ? Float64 : getComputeType(type)));
    Values scanned = node.getBuilder().scan(getValues(lines), axis, fromRegion(region, lines));
    // The specification lets a window be reduced in any order.
    if (!monoid || count > 1)
      scanned[0].getDefiningOp()->setAttr(graph::associativeAttribute,
                                          node.getBuilder().getUnitAttr());
    Tensors totals = toTensors(scanned, lines);
    for (Tensor &total : totals)
      total = node.cast(orient(total), type);
    return monoid ? finish(totals) : totals;
  }

  /// As `cumlogsumexp` does. The specification has a window's initial value be neutral.
  bool startsAtMinusInfinity() const {
    return region.getNumArguments() == 2 && findSplat(node.op->getOperand(1)) == -infinity;
  }

  Node &node;
  mlir::Region &region;
  size_t count; ///< Of the inputs, in which each part of a complex one counts.
  Tensors inputs;
  Tensors initial;
  Tensors lists; ///< That describe a dynamic window.
  std::optional<Monoid> monoid;
};

Expected<Tensors> lowerSelectAndScatter(Node &node) {
  ComplexTensors operands = node.getComplexInputs();
  ComplexTensor x = operands[0];
  size_t parts = x.getParts().size();
  ElementType type = node.getResultType();
  auto repeat = [](ElementType one, size_t count) { return SmallVector<ElementType>(count, one); };
  mlir::Region &selects = node.op->getRegion(0);
  TENCAST_CHECK(expect(node.inputs.size() == 3 * parts && operands[1].isComplex() == x.isComplex(),
                       "the operands' types"));
  TENCAST_CHECK(checkScalarRegion(selects, repeat(x.getType(), 2 * parts), Bool));
  TENCAST_CHECK(
      checkScalarRegion(node.op->getRegion(1), repeat(type, 2 * parts), repeat(type, parts)));
  TENCAST_TRY(Ints given, node.getList("window_dimensions", x.getRank()));
  Exprs sizes(given.begin(), given.end());
  TENCAST_CHECK(checkShape(sizes));
  TENCAST_CHECK(expect(operands[2].getRank() == 0 && product(sizes) != 0,
                       "a scalar initial value, and a window"));
  TENCAST_TRY(Window window, readWindow(node, x.getShape(), sizes, "", ""));
  Exprs outputs = llvm::map_to_vector<4>(window, std::mem_fn(&WindowAxis::getOutputs));

  // A candidate is an element's parts and its offset, which is negative in the padding.
  auto readTap = [&](Point &at, ArrayRef<Expr> output, const Expr &tap) {
    Exprs position = delinearize(tap, sizes);
    for (auto [index, axis, place] : llvm::zip_equal(position, window, output))
      index = axis.locate(place, index) - axis.input.low;
    Exprs guards = graph::getBoundsGuards(position, x.getShape());
    Scalars candidate;
    for (const Tensor &part : x.getParts())
      candidate.push_back(at.read(part, position, guards));
    Scalar offset = at.index(getOffset(position, getDenseStrides(x.getShape())));
    candidate.push_back(select(at.within(guards), offset, -1));
    return candidate;
  };
  auto choose = [&](Point &at, ArrayRef<Scalar> held, ArrayRef<Scalar> next) {
    Scalars both(held.drop_back());
    llvm::append_range(both, next.drop_back());
    Scalar keeps = evaluate(at, selects, both)[0];
    keeps = keeps & (held.back() >= 0);
    keeps = keeps | (next.back() < 0);
    Scalars winner;
    for (auto [first, second] : llvm::zip_equal(held, next))
      winner.push_back(select(keeps, first, second));
    return winner;
  };
  int64_t taps = product(sizes).getConstantTerm();
  Tensor chosen;
  if (taps <= maxUnrolledTaps) {
    chosen = node.map(outputs, [&](Point &at) {
      Scalars held = readTap(at, at.getPosition(), 0);
      for (int64_t tap = 1; tap < taps; ++tap)
        held = choose(at, held, readTap(at, at.getPosition(), tap));
      return held.back();
    });
  } else {
    Tensors all;
    for (size_t part = 0; part <= parts; ++part)
      all.push_back(node.map(join({Expr(taps), outputs}), [&](Point &at) {
        return readTap(at, ArrayRef(at.getPosition()).drop_front(), at[0])[part];
      }));
    Values held = node.getBuilder().scan(
        getValues(all), 0, [&](graph::Body &body, ValueRange lhs, ValueRange rhs) {
          Point at(body);
          return getValues(choose(at, toScalars(body, lhs, all), toScalars(body, rhs, all)));
        });
    chosen = node.sliceAxis({held.back(), Int64}, 0, taps - 1, 1);
  }
  Tensors bases;
  Tensors updates;
  for (auto [source, first] : llvm::zip_equal(operands[1].getParts(), operands[2].getParts())) {
    TENCAST_TRY(Tensor update, node.conform(node.cast(source, type), outputs, "the source"));
    updates.push_back(node.reshape(update, {product(outputs), 1}));
    bases.push_back(node.broadcast(node.cast(first, type), {product(x.getShape()), 1}));
  }
  TENCAST_TRY(bases, scatterRows(node, node.op->getRegion(1), bases,
                                 node.reshape(chosen, product(outputs)), updates));
  for (Tensor &base : bases)
    base = node.reshape(base, x.getShape());
  return bases;
}

} // namespace

Operators getReductionOperators() {
  return withComplex({
      {"reduce", atLeast(2), [](Node &node) { return Reducer(node).lowerReduce(); }, 1},
      {"reduce_window", atLeast(2), [](Node &node) { return Reducer(node).lowerReduceWindow(); },
       1},
      {"@stablehlo.dynamic_reduce_window", atLeast(2 + windowOperands),
       [](Node &node) { return Reducer(node, windowOperands).lowerReduceWindow(); }, 1},
      {"select_and_scatter", 3, lowerSelectAndScatter, 2},
  });
}

} // namespace tencast::stablehlo
