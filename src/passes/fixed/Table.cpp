// Computes with tables, and moves them out of the graph and into it.
#include "passes/fixed/Table.h"

#include "graph/Maps.h"
#include "interpreter/Ops.h"
#include "support/Literal.h"

#include "llvm/ADT/ScopeExit.h"

namespace tencast::passes::fixed {

using namespace graph;
using interpreter::advance;
using interpreter::countElements;

namespace {

/// More than a layer has channels, or a small image pixels.
constexpr int64_t maxTableElements = 1 << 18;

int64_t getOffsetIn(ArrayRef<int64_t> shape, ArrayRef<int64_t> position) {
  int64_t offset = 0;
  for (auto [extent, index] : llvm::zip(shape, position))
    offset = offset * extent + (extent == 1 ? 0 : index);
  return offset;
}

mlir::TypedAttr getNumber(mlir::Builder &builder, Type type, double value) {
  if (!type.isInteger())
    return builder.getFloatAttr(type, value);
  return builder.getIntegerAttr(
      type, llvm::APInt(64, int64_t(value), true).trunc(type.getIntOrFloatBitWidth()));
}

} // namespace

Table::Table(ArrayRef<int64_t> fullShape, ArrayRef<double> all) : shape(fullShape) {
  int64_t stride = 1;
  for (int64_t &extent : llvm::reverse(shape)) {
    auto repeats = [&](int64_t at) {
      return at / stride % extent == 0 || all[at] == all[at - stride];
    };
    bool isSame = llvm::all_of(llvm::seq(std::ssize(all)), repeats);
    stride *= extent;
    extent = isSame ? 1 : extent;
  }
  SmallVector<int64_t> position(shape.size());
  for (int64_t left = countElements(shape); left > 0; --left, advance(position, shape))
    values.push_back(all[getOffsetIn(fullShape, position)]);
  if (isUniform())
    shape.clear();
}

double Table::get(ArrayRef<int64_t> position) const { return values[getOffsetIn(shape, position)]; }

llvm::SetVector<Operation *> collectOps(Value scalar) {
  llvm::SetVector<Operation *> ops;
  ops.insert(scalar.getDefiningOp());
  for (size_t next = 0; next < ops.size(); ++next)
    for (Value operand : ops[next]->getOperands())
      if (operand.getParentBlock() == scalar.getParentBlock())
        ops.insert(operand.getDefiningOp());
  return ops;
}

Axes Table::findAxes(Value scalar) {
  Exprs exprs;
  for (Operation *op : collectOps(scalar)) {
    if (auto read = dyn_cast<ReadOp>(op))
      llvm::append_range(exprs, llvm::concat<const Expr>(read.getPosition(), read.getGuards()));
    else if (auto index = dyn_cast<IndexOp>(op))
      exprs.push_back(index.getExpr());
    else if (auto within = dyn_cast<WithinOp>(op))
      llvm::append_range(exprs, within.getGuards());
  }
  auto map = cast<MapOp>(scalar.getParentBlock()->getParentOp());
  return llvm::filter_to_vector(llvm::seq(map.getType().getRank()), [&](int64_t axis) {
    return llvm::any_of(exprs, [&](const Expr &expr) { return expr.usesIndex(axis); });
  });
}

std::optional<Table> Table::evaluate(Value scalar) {
  auto map = cast<MapOp>(scalar.getParentBlock()->getParentOp());
  Exprs extents(map.getShape().size(), 1);
  for (int64_t axis : findAxes(scalar))
    extents[axis] = map.getShape()[axis];
  std::optional<int64_t> count = product(extents).asConstant();
  if (!count || map.getType().getElementCount() == 0 || *count > maxTableElements)
    return std::nullopt;

  auto whole = extractScalar(scalar, map).getDefiningOp<MapOp>();
  whole.setPinned(false);
  auto part =
      Builder(map).view(whole, extents, [](const Exprs &at) { return at; }).getDefiningOp<MapOp>();
  llvm::scope_exit erase([&] {
    part.erase();
    whole.erase();
  });
  inlineRead(getViewRead(part));
  std::optional<HostTensor> found = llvm::expectedToOptional(interpreter::evaluateConstant(part));
  if (!found)
    return std::nullopt;
  std::vector<double> numbers(*count);
  for (auto [index, number] : llvm::enumerate(numbers))
    number = loadNumber(*found, int64_t(index));
  return Table(found->shape, numbers);
}

Axes Table::getAxes() const {
  return llvm::filter_to_vector(llvm::seq<int64_t>(std::ssize(shape)),
                                [&](int64_t axis) { return shape[axis] != 1; });
}

bool Table::isFinite() const {
  return llvm::all_of(values, [](double value) { return std::isfinite(value); });
}

Table Table::map(llvm::function_ref<double(double)> function) const {
  return zip(0, [&](double value, double) { return function(value); });
}

Table Table::zip(const Table &other, llvm::function_ref<double(double, double)> function) const {
  SmallVector<int64_t> joint = isUniform() ? other.shape : shape;
  for (auto [extent, another] : llvm::zip(joint, other.shape))
    extent = std::max(extent, another);
  std::vector<double> results;
  SmallVector<int64_t> position(joint.size());
  for (int64_t left = countElements(joint); left > 0; --left, advance(position, joint))
    results.push_back(function(get(position), other.get(position)));
  return {joint, results};
}

Table Table::getMostAlong(ArrayRef<int64_t> axes) const {
  if (isUniform())
    return *this;
  SmallVector<int64_t> kept = shape;
  for (int64_t axis : axes)
    kept[axis] = 1;
  std::vector<double> results(countElements(kept), -HUGE_VAL);
  SmallVector<int64_t> position(shape.size());
  for (double value : values) {
    double &most = results[getOffsetIn(kept, position)];
    most = std::max(most, value);
    advance(position, shape);
  }
  return {kept, results};
}

Table Table::withRank(int64_t rank) const {
  SmallVector<int64_t> extents(rank, 1);
  extents.back() = std::ssize(values);
  return {extents, values};
}

Value Table::read(Body &body, Type type) const {
  if (isUniform())
    return body.op<arith::ConstantOp>(getNumber(body, type, values[0]));
  return body.readBroadcast(makeConstant(body, shape, values, type));
}

Table roundUpToPowerOfTwo(const Table &table) {
  return table.map([](double value) {
    int exponent = 0;
    return std::frexp(value, &exponent) == 0.5 ? value : std::ldexp(1.0, exponent);
  });
}

Value makeConstant(Body &body, ArrayRef<int64_t> shape, ArrayRef<double> values, Type type) {
  auto bytes = std::make_shared<std::string>();
  for (double value : values) {
    uint64_t bits = type.isF64()   ? llvm::bit_cast<uint64_t>(value)
                    : type.isF32() ? llvm::bit_cast<uint32_t>(float(value))
                                   : uint64_t(int64_t(value));
    for (int64_t byte = 0; byte < getByteWidth(type); ++byte)
      bytes->push_back(char(bits >> (8 * byte)));
  }
  Builder builder(body.getInsertionBlock()->getParentOp());
  return builder.constant(TensorType::get(Exprs(shape.begin(), shape.end()), type),
                          {{bytes, bytes->data()}, std::ssize(*bytes)}, "fixed_point");
}

} // namespace tencast::passes::fixed
