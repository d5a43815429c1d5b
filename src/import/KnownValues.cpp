// A small interpreter of graph ops on symbolic numbers.
#include "import/KnownValues.h"

#include "graph/Maps.h"
#include "import/KnownScalars.h"
#include "import/Scalar.h"
#include "interpreter/Interpreter.h"

namespace tencast::importer {
namespace {

/// The most elements that are followed: enough for Pad's two numbers on each axis.
constexpr int64_t maxKnownElements = 64;
/// A larger constant is a weight, on which nothing is computed unless an operator needs the result.
constexpr int64_t maxSmallElements = 4096;
/// So is one that takes this many ops: running long chains again and again would be quadratic.
constexpr int64_t maxSmallOps = 128;

bool hasAtMost(Value tensor, int64_t limit) {
  std::optional<int64_t> count = graph::getTensorType(tensor).getElementCount().asConstant();
  return count && *count <= limit && graph::getTensorType(tensor).getStaticShape();
}

bool usesDimension(ArrayRef<Expr> exprs) {
  bool found = false;
  graph::forEachDim(exprs, [&](const Atom &) { found = true; });
  return found;
}

int64_t getCount(ArrayRef<Expr> shape) { return product(shape).getConstantTerm(); }

/// The part that holds an element of a small concatenation, and the offset there.
std::pair<Value, int64_t> findPart(graph::ConcatOp concat, int64_t offset) {
  auto getRowLength = [&](Value tensor) {
    return getCount(graph::getShape(tensor).drop_front(concat.getAxis()));
  };
  int64_t row = offset / getRowLength(concat);
  int64_t column = offset % getRowLength(concat);
  auto part = concat.getInputs().begin();
  for (; column >= getRowLength(*part); ++part)
    column -= getRowLength(*part);
  return {*part, row * getRowLength(*part) + column};
}

/// It is outside only if a requirement is bound to fail.
std::optional<int64_t> findOffset(graph::ReadOp read, ArrayRef<Expr> position,
                                  ArrayRef<Known> dynamic) {
  auto clamp = [&](const Atom &atom) -> std::optional<Expr> {
    if (atom.kind != Atom::Operand)
      return std::nullopt;
    return minimum(maximum(dynamic[atom.id].numerator, 0), atom.lhs - 1);
  };
  std::optional<int64_t> offset =
      graph::getDenseOffset(read).compose(position).substitute(clamp).asConstant();
  bool isInside = hasAtMost(read.getTensor(), maxKnownElements) && offset >= 0 &&
                  offset < getCount(graph::getShape(read.getTensor()));
  return isInside ? offset : std::nullopt;
}

} // namespace

void forEachSource(Value result, llvm::function_ref<void(Value)> visitTensor,
                   llvm::function_ref<void(ArrayRef<Expr>)> visitExprs) {
  visitExprs(graph::getShape(result));
  result.getDefiningOp()->walk([&](Operation *op) {
    for (Value operand : op->getOperands())
      if (isa<graph::TensorType>(operand.getType()))
        visitTensor(operand);
    for (mlir::NamedAttribute attribute : op->getAttrs())
      if (auto exprs = dyn_cast<graph::ExprsAttr>(attribute.getValue()))
        visitExprs(exprs.getValue());
  });
}

template <typename Number>
Expected<SmallVector<Number>> evaluateNumbers(const Tensor &tensor) {
  TENCAST_TRY(HostTensor host, interpreter::evaluateConstant(tensor.value));
  int64_t width = graph::getByteWidth(graph::getElementType(tensor.value));
  auto floatType = dyn_cast<mlir::FloatType>(graph::getElementType(tensor.value));
  SmallVector<Number> numbers;
  for (int64_t i = 0; i < host.getElementCount(); ++i) {
    uint64_t raw = 0;
    std::memcpy(&raw, host.data.get() + i * width, width);
    llvm::APInt bits(8 * width, raw);
    if (!floatType) {
      numbers.push_back(isSigned(tensor.type) ? Number(bits.getSExtValue()) : Number(raw));
      continue;
    }
    double number = llvm::APFloat(floatType.getFloatSemantics(), bits).convertToDouble();
    if (std::is_integral_v<Number> && !(std::abs(number) < 0x1p63))
      return makeError("{0} is not a valid integer", number);
    numbers.push_back(Number(number));
  }
  return numbers;
}

template Expected<SmallVector<int64_t>> evaluateNumbers(const Tensor &);
template Expected<SmallVector<double>> evaluateNumbers(const Tensor &);

KnownValues::Origin KnownValues::getOrigin(Value tensor) {
  Operation *producer = tensor.getDefiningOp();
  if (!producer || graph::isControl(producer) || graph::dependsOnRun(producer))
    return {Dependence::Inputs};
  if (auto found = origins.find(tensor); found != origins.end())
    return found->second;

  Origin result{.opCount = 1};
  auto add = [&](Origin part) {
    result.dependence = std::max(result.dependence, part.dependence);
    result.opCount = std::min(result.opCount + part.opCount, maxSmallOps);
  };
  forEachSource(
      tensor, [&](Value operand) { add(getOrigin(operand)); },
      [&](ArrayRef<Expr> exprs) {
        if (usesDimension(exprs))
          add({computed.areUsedBy(exprs) ? Dependence::Inputs : Dependence::Dimensions});
      });
  if (!hasAtMost(tensor, maxSmallElements) || result.opCount == maxSmallOps)
    add({Dependence::Weights});
  journal.push_back(tensor);
  return origins[tensor] = result;
}

bool KnownValues::mayAssume(ArrayRef<Expr> exprs) const {
  bool isUnbounded = false;
  graph::forEachDim(exprs,
                    [&](const Atom &dim) { isUnbounded |= dim.range.max >= Expr::unboundedDim; });
  return isUnbounded && !isCareful && !computed.areUsedBy(exprs);
}

void KnownValues::forgetSince(size_t mark) {
  while (journal.size() > mark) {
    elements.erase(journal.back());
    origins.erase(journal.pop_back_val());
  }
  assumptions.clear();
}

std::optional<Expr> KnownValues::find(const Tensor &tensor, int64_t offset) {
  std::optional<Known> element = getElement(tensor.value, offset);
  if (!element && !isFloat(tensor.type))
    element = std::apply(std::bind_front(&KnownValues::getElement, this),
                         findOriginal(tensor.value, offset));
  // A narrow type is held as its bits. Sign extension has changed a large unsigned element.
  const ElementInfo &type = getInfo(tensor.type);
  if (!element || element->denominator != 1 || type.bits < (isFloat(tensor.type) ? 16 : 8) ||
      (type.kind == ElementKind::Unsigned && !element->numerator.isNonNegative()))
    return std::nullopt;
  return element->numerator;
}

std::optional<Exprs> KnownValues::find(const Tensor &tensor) {
  if (!hasAtMost(tensor.value, maxKnownElements))
    return std::nullopt;
  Exprs found;
  for (int64_t offset : llvm::seq(getCount(tensor.getShape()))) {
    std::optional<Expr> element = find(tensor, offset);
    if (!element)
      return std::nullopt;
    found.push_back(*element);
  }
  return found;
}

std::pair<Value, int64_t> KnownValues::findOriginal(Value tensor, int64_t offset) {
  while (hasAtMost(tensor, maxKnownElements)) {
    if (auto concat = tensor.getDefiningOp<graph::ConcatOp>()) {
      std::tie(tensor, offset) = findPart(concat, offset);
      continue;
    }
    graph::ReadOp read = graph::getViewRead(tensor.getDefiningOp());
    std::optional<int64_t> source =
        read ? findOffset(read, delinearize(offset, graph::getShape(tensor)), {}) : std::nullopt;
    if (!source)
      break;
    std::tie(tensor, offset) = std::pair(read.getTensor(), *source);
  }
  return {tensor, offset};
}

void KnownValues::set(Value tensor, int64_t offset, const Expr &value) {
  if (Elements &known = getElements(tensor); offset < std::ssize(known))
    known[offset] = Known{value};
  journal.push_back(tensor);
}

Tensor KnownValues::fold(graph::Builder &builder, const Tensor &tensor) {
  getDependence(tensor.value);
  // A float is left until an integer needs it: following it rests on assumptions.
  std::optional<Exprs> found = isFloat(tensor.type) ? std::nullopt : find(tensor);
  builder.require(std::exchange(assumptions, {}),
                  "node '" + cast<mlir::NameLoc>(builder.getLoc()).getName().strref() +
                      "': arithmetic on a shape overflows, or divides a negative number");
  if (tensor.value.getDefiningOp<graph::ConstantOp>())
    return tensor;
  if (tensor.getElementCount() == 0 && hasAtMost(tensor.value, 0))
    return materialize(builder, tensor.type, tensor.getShape(), {});
  return found ? materialize(builder, tensor.type, tensor.getShape(), *found) : tensor;
}

Tensor KnownValues::materialize(graph::Builder &builder, ElementType type, ArrayRef<Expr> shape,
                                ArrayRef<Expr> values) {
  Value result;
  if (usesDimension(values)) {
    result = builder.map(shape, [&](graph::Body &body) {
      Point point(body);
      Expr offset = getOffset(point.getPosition(), getDenseStrides(shape));
      Scalar element = point.index(values.front());
      for (auto [i, value] : llvm::drop_begin(llvm::enumerate(values)))
        element = select(point.within(offset - int64_t(i)), point.index(value), element);
      return element.to(type).getValue();
    });
  } else {
    auto bytes = std::make_shared<std::string>();
    for (const Expr &value : values) {
      int64_t integer = value.getConstantTerm();
      bytes->append(reinterpret_cast<const char *>(&integer), getInfo(type).bytes);
    }
    result = builder.constant(
        graph::TensorType::get(shape, graph::getScalarType(builder.getContext(), type)),
        {{bytes, bytes->data()}, static_cast<int64_t>(bytes->size())}, "integers");
  }
  return {result, type};
}

KnownValues::Elements &KnownValues::getElements(Value tensor) {
  if (auto found = elements.find(tensor); found != elements.end())
    return found->second;
  // Floats are not followed node by node, so a long chain of them would be a deep search.
  bool isShallow =
      graph::getElementType(tensor).isInteger() || getOrigin(tensor).opCount < maxSmallOps;
  Elements result =
      isShallow && hasAtMost(tensor, maxKnownElements) ? evaluate(tensor) : Elements();
  journal.push_back(tensor);
  return elements[tensor] = std::move(result);
}

std::optional<Known> KnownValues::getElement(Value tensor, int64_t offset) {
  const Elements &known = getElements(tensor);
  return offset < std::ssize(known) ? known[offset] : std::nullopt;
}

KnownValues::Elements KnownValues::evaluate(Value tensor) {
  Elements result(getCount(graph::getShape(tensor)));
  if (getDependence(tensor) == Dependence::SmallConstants) {
    Tensor typed{tensor, graph::getStorageType(graph::getElementType(tensor))};
    if (isFloat(typed.type)) {
      if (auto numbers = expectedToOptional(evaluateNumbers<double>(typed)))
        llvm::transform(*numbers, result.begin(), getKnownFloat);
    } else if (auto integers = expectedToOptional(evaluateNumbers<int64_t>(typed))) {
      llvm::transform(*integers, result.begin(), [](int64_t integer) { return Known{integer}; });
    }
    return result;
  }
  for (auto [offset, element] : llvm::enumerate(result)) {
    if (auto concat = tensor.getDefiningOp<graph::ConcatOp>()) {
      auto [part, at] = findPart(concat, int64_t(offset));
      element = getElement(part, at);
    } else if (auto reduce = tensor.getDefiningOp<graph::ReduceOp>()) {
      element = evaluateReduce(reduce);
    } else if (auto map = tensor.getDefiningOp<graph::MapOp>()) {
      element = evaluateBody(*map.getBody(), delinearize(int64_t(offset), map.getShape()));
    }
  }
  return result;
}

std::optional<Known> KnownValues::evaluateReduce(graph::ReduceOp reduce) {
  if (reduce.getInputs().size() != 1 || getCount(graph::getShape(reduce.getResult(0))) != 1)
    return std::nullopt;
  Elements input = getElements(reduce.getInputs().front());
  std::optional<Known> result = input.empty() ? std::nullopt : input.front();
  for (size_t i = 1; result && i < input.size(); ++i)
    result = input[i] ? evaluateBody(*reduce.getBody(), {}, {*result, *input[i]}) : std::nullopt;
  return result;
}

std::optional<Known> KnownValues::evaluateBody(mlir::Block &body, ArrayRef<Expr> position,
                                               ArrayRef<Known> arguments) {
  llvm::SmallDenseMap<Value, Known> scalars;
  auto lookUp = [&](Value scalar) {
    auto found = scalars.find(scalar);
    return found == scalars.end() ? std::nullopt : std::optional(found->second);
  };
  for (auto [argument, value] : llvm::zip_equal(body.getArguments(), arguments))
    scalars[argument] = value;

  Exprs assumed;
  auto assume = [&](ArrayRef<Expr> conditions, Violation violation) {
    if (std::optional<Expr> holds = decide(conditions))
      return *holds == 1;
    if (violation == Violation::IsValid ? !mayAssume(conditions) : computed.areUsedBy(conditions))
      return false;
    llvm::append_range(assumed, conditions);
    return true;
  };
  auto evaluateOp = [&](Operation &op) -> std::optional<Known> {
    if (auto select = dyn_cast<arith::SelectOp>(op))
      if (auto condition = lookUp(select.getCondition());
          condition && condition->numerator.isConstant())
        return lookUp(op.getOperand(condition->numerator == 0 ? 2 : 1));
    // One operand may settle a condition, whatever the other is.
    if (isa<arith::AndIOp, arith::OrIOp>(op) && op.getResult(0).getType().isInteger(1))
      for (Value operand : op.getOperands())
        if (auto known = lookUp(operand); known && known->numerator == isa<arith::OrIOp>(op))
          return known;
    SmallVector<Known> operands;
    for (Value operand : llvm::drop_begin(op.getOperands(), isa<graph::ReadOp>(op))) {
      std::optional<Known> known = lookUp(operand);
      if (!known)
        return std::nullopt;
      operands.push_back(*known);
    }
    if (auto read = dyn_cast<graph::ReadOp>(op))
      return evaluateRead(read, position, operands);
    if (auto index = dyn_cast<graph::IndexOp>(op))
      return Known{index.getExpr().compose(position)};
    if (auto within = dyn_cast<graph::WithinOp>(op)) {
      std::optional<Expr> holds = decide(compose(within.getGuards(), position));
      return holds ? std::optional(Known{*holds}) : std::nullopt;
    }
    if (auto constant = dyn_cast<arith::ConstantOp>(op))
      return getKnown(constant.getValue());
    return evaluateScalar(&op, operands, assume);
  };
  for (Operation &op : body.without_terminator())
    if (std::optional<Known> result = evaluateOp(op))
      scalars[op.getResult(0)] = *result;

  std::optional<Known> result = lookUp(body.getTerminator()->getOperand(0));
  if (result)
    llvm::append_range(assumptions, assumed);
  return result;
}

std::optional<Known> KnownValues::evaluateRead(graph::ReadOp read, ArrayRef<Expr> position,
                                               ArrayRef<Known> dynamic) {
  std::optional<Expr> isRead = decide(compose(read.getGuards(), position));
  if (isRead == Expr(0))
    return Known{0};
  if (!isRead || !hasAtMost(read.getTensor(), maxKnownElements))
    return std::nullopt;
  std::optional<int64_t> offset = findOffset(read, position, dynamic);
  return offset ? getElement(read.getTensor(), *offset) : std::nullopt;
}

} // namespace tencast::importer
