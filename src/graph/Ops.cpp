// The verifiers of the graph dialect's operations.
#include "graph/Graph.h"
#include "graph/Winograd.h"

#define GET_OP_CLASSES
#include "graph/Graph.op-defs.inc"

namespace tencast::graph {

using mlir::LogicalResult;
using mlir::success;

namespace {

/// Every index must be an axis of the enclosing map, with that axis's extent.
LogicalResult verifyVariables(Operation *op, ArrayRef<Expr> exprs, size_t dynamicCount = 0) {
  ArrayRef<Expr> shape = cast<MapOp>(op->getParentOp()).getShape();
  for (const Expr &expr : exprs) {
    bool valid = true;
    expr.walk([&](const Atom &atom) {
      if (atom.kind == Atom::Index)
        valid &= size_t(atom.id) < shape.size() && shape[atom.id] == atom.lhs;
      if (atom.kind == Atom::Operand)
        valid &= size_t(atom.id) < dynamicCount;
    });
    if (!valid)
      return op->emitOpError("uses a variable that its map does not define in ") << expr.str();
  }
  return success();
}

LogicalResult verifyYield(Operation *op, mlir::TypeRange expected) {
  mlir::Block &body = op->getRegion(0).front();
  if (body.empty() || !isa<YieldOp>(body.back()) || body.back().getOperandTypes() != expected)
    return op->emitOpError("must end by yielding ") << expected;
  return success();
}

/// The body takes two elements of each input, and yields one, or else `yielded`.
LogicalResult verifyCombiner(Operation *op, ValueRange inputs, Type yielded = {}) {
  SmallVector<Type> elements = llvm::map_to_vector(inputs, getElementType);
  if (inputs.empty() || !llvm::all_equal(llvm::map_range(inputs, getShape)))
    return op->emitOpError("needs inputs of one shape");
  if (!llvm::equal(op->getRegion(0).getArgumentTypes(), llvm::concat<Type>(elements, elements)))
    return op->emitOpError("needs two body arguments for each input");
  return verifyYield(op, yielded ? ArrayRef(yielded) : ArrayRef(elements));
}

bool isSingle(Value tensor, unsigned width) {
  return getElementType(tensor).isInteger(width) && getTensorType(tensor).getElementCount() == 1;
}

bool areDimensions(ArrayRef<Expr> exprs) {
  return llvm::all_of(
      exprs, [](const Expr &expr) { return expr.asAtom() && expr.asAtom()->kind == Atom::Symbol; });
}

/// Whether the types are equal, but for the extents of `targets` that are among `dims`.
bool canBecome(ValueRange sources, ValueRange targets, ArrayRef<Expr> dims) {
  return llvm::all_of_zip(sources, targets, [&](Value source, Value target) {
    return isa<TensorType>(source.getType()) && getElementType(source) == getElementType(target) &&
           llvm::all_of_zip(getShape(source), getShape(target),
                            [&](const Expr &from, const Expr &to) {
                              return from == to || llvm::is_contained(dims, to);
                            });
  });
}

YieldOp findYield(mlir::Region &region) {
  return region.front().empty() ? nullptr : dyn_cast<YieldOp>(region.front().back());
}

LogicalResult verifyContractionTypes(Operation *op) {
  Type element = getElementType(op->getResult(0));
  if (getElementType(op->getOperand(0)) != element ||
      getElementType(op->getOperand(1)) != element || element.getIntOrFloatBitWidth() < 32)
    return op->emitOpError("needs one element type, of 32 or 64 bits");
  return success();
}

LogicalResult verifyMatrixProduct(Operation *op) {
  ArrayRef<Expr> lhs = getShape(op->getOperand(0));
  ArrayRef<Expr> rhs = getShape(op->getOperand(1));
  ArrayRef<Expr> result = getShape(op->getResult(0));
  if (rhs.size() < 2 || lhs.size() < rhs.size() || result.size() != lhs.size() ||
      lhs.take_front(rhs.size() - 2) != rhs.drop_back(2) || lhs.back() != rhs[rhs.size() - 2] ||
      result.drop_back() != lhs.drop_back() || result.back() != rhs.back())
    return op->emitOpError("has shapes that do not fit");
  return verifyContractionTypes(op);
}

/// `outputs` are the convolution's `[N, spatial...]`.
template <typename Op>
LogicalResult verifyWinograd(Op op, Value image, ArrayRef<Expr> outputs, Value squares,
                             const Expr &channels) {
  size_t rank = op.getTiles().size();
  if (!llvm::all_equal({rank, op.getTaps().size(), op.getWindow().size(), op.getDilations().size(),
                        op.getPadding().size(), outputs.size() - 1, getShape(image).size() - 2}))
    return op.emitOpError("needs each of its attributes for each spatial axis");
  WinogradShape shape = WinogradShape::of(op);
  if (!shape.isValid())
    return op.emitOpError("needs squares of 4, 6 or 8 pixels, along one axis or two");
  Expr depth = isa<WinogradInputOp>(op.getOperation()) ? channels * shape.countGroups() : channels;
  if (getShape(squares) != ArrayRef<Expr>(shape.getSquaresShape(outputs, depth)) ||
      getShape(image).front() != outputs.front() || !getShape(image).back().isConstant() ||
      !channels.isConstant())
    return op.emitOpError("needs exactly the squares that cover its outputs");
  auto holdsFloats = [](Value tensor) { return getElementType(tensor).isF32(); };
  if (!llvm::all_of(op->getOperands(), holdsFloats) || !holdsFloats(op.getResult()))
    return op.emitOpError("needs elements of f32");
  return success();
}

} // namespace

LogicalResult ConstantOp::verify() {
  // A value that was elided when it was printed comes back as a resource with no bytes.
  mlir::ElementsAttr value = getValue();
  if (!isa<mlir::DenseElementsAttr, mlir::DenseResourceElementsAttr>(value) ||
      value.getElementType() != getType().getElementType() ||
      getType().getStaticShape() != llvm::to_vector(value.getShapedType().getShape()))
    return emitOpError("needs a dense value with the shape and element type of its result");
  return success();
}

LogicalResult WeightOp::verify() {
  return getType().getStaticShape() ? success() : emitOpError("needs a static shape");
}

LogicalResult MapOp::verifyRegions() { return verifyYield(*this, getType().getElementType()); }

LogicalResult ReadOp::verify() {
  if (getPosition().size() != getShape(getTensor()).size())
    return emitOpError("needs one expression for each axis of its tensor");
  return success(succeeded(verifyVariables(*this, getPosition(), getDynamic().size())) &&
                 succeeded(verifyVariables(*this, getGuards(), getDynamic().size())));
}

LogicalResult IndexOp::verify() {
  if (getExprs().size() != 1)
    return emitOpError("needs exactly one expression");
  return verifyVariables(*this, getExprs());
}

/// State that grows is already in the result's array, whatever its input calls the other extents.
static bool isGrowingState(Value tensor) {
  auto argument = dyn_cast<mlir::BlockArgument>(tensor);
  auto function =
      argument ? dyn_cast<mlir::func::FuncOp>(argument.getOwner()->getParentOp()) : nullptr;
  return function && !getSignature(function).inputs[argument.getArgNumber()].capacity.empty();
}

LogicalResult ConcatOp::verify() {
  Exprs expected(getType().getShape());
  if (getAxis() >= expected.size())
    return emitOpError("has no such axis");
  Expr total = 0;
  for (Value input : getInputs()) {
    if (getShape(input).size() == expected.size())
      expected[getAxis()] = getShape(input)[getAxis()];
    if (input.getType() != TensorType::get(expected, getType().getElementType()) &&
        !(input == getInputs()[0] && isGrowingState(input)))
      return emitOpError("needs inputs that differ from the result only along the axis");
    total += expected[getAxis()];
  }
  if (total != getType().getShape()[getAxis()])
    return emitOpError("has inputs that do not add up to its result");
  return success();
}

LogicalResult UpdateOp::verify() {
  if (getElementType(getPatch()) != getType().getElementType() ||
      !llvm::all_equal({getShape(getPatch()).size(), getOrigin().size(), getShape(*this).size()}))
    return emitOpError("needs a patch and an origin with the rank of its base, and one type");
  auto isIndex = [](Value tensor) { return isSingle(tensor, 64) && getShape(tensor).empty(); };
  bool valid = llvm::all_of(getDynamic(), isIndex);
  for (const Expr &start : getOrigin())
    start.walk([&](const Atom &atom) {
      valid &= atom.kind != Atom::Index &&
               (atom.kind != Atom::Operand || size_t(atom.id) < getDynamic().size());
    });
  if (!valid)
    return emitOpError("needs an origin of dimensions and of its operands, each an i64[]");
  for (auto [start, size, extent] : llvm::zip(getOrigin(), getShape(getPatch()), getShape(*this)))
    if (size.getRange().min > 0 && (provablyLess(start, 0) || provablyLess(extent, start + size)))
      return emitOpError("has a box that lies outside its base");
  return success();
}

LogicalResult ReduceOp::verifyRegions() {
  if (getInputs().empty() || getInputs().size() != getNumResults() ||
      getIdentities().size() != getNumResults())
    return emitOpError("needs an identity and a result for each input");
  Exprs reduced(getShape(getInputs()[0]));
  int64_t previous = -1;
  for (int64_t axis : getAxes()) {
    if (axis <= std::exchange(previous, axis) || size_t(axis) >= reduced.size())
      return emitOpError("needs sorted, distinct axes of its inputs");
    reduced[axis] = 1;
  }
  for (auto [input, identity, result] : llvm::zip(getInputs(), getIdentities(), getResults())) {
    auto typed = dyn_cast<mlir::TypedAttr>(identity);
    if (getShape(input) != getShape(getInputs()[0]) || !typed ||
        typed.getType() != getElementType(input) ||
        result.getType() != TensorType::get(reduced, getElementType(input)))
      return emitOpError("has an input, an identity and a result that do not fit");
  }
  return verifyCombiner(*this, getInputs());
}

LogicalResult ScanOp::verifyRegions() {
  if (getInputs().empty() || getAxis() >= getShape(getInputs()[0]).size() ||
      !llvm::equal(getInputs().getTypes(), getResultTypes()))
    return emitOpError("needs an axis of its inputs, and results of their types");
  return verifyCombiner(*this, getInputs());
}

LogicalResult ScatterOp::verifyRegions() {
  Exprs updated(getShape(getBase()));
  if (updated.empty() || getShape(getIndices()).size() != 1 ||
      !getElementType(getIndices()).isInteger(64))
    return emitOpError("needs rows, and a list of i64 indices");
  updated[0] = getShape(getIndices())[0];
  if (getType() != getBase().getType() ||
      getUpdates().getType() != TensorType::get(updated, getElementType(getBase())))
    return emitOpError("has types that do not fit");
  return verifyCombiner(*this, getBase());
}

LogicalResult SortOp::verifyRegions() {
  auto fits = [&](Value input, Value result) {
    return !getShape(input).empty() && getShape(result).size() == getShape(input).size() &&
           getShape(result) == getShape(getResult(0)) &&
           getShape(result).drop_back() == getShape(input).drop_back() &&
           getElementType(result) == getElementType(input);
  };
  if (!llvm::all_of_zip(getInputs(), getResults(), fits))
    return emitOpError("needs results that differ from its inputs only in the last extent");
  return verifyCombiner(*this, getInputs(), mlir::IntegerType::get(getContext(), 1));
}

LogicalResult LookupOp::verify() {
  if (!llvm::is_contained<StringRef>({"sum", "mean", "max"}, getMode()))
    return emitOpError("needs the mode sum, mean or max");
  Type element = getElementType(getTable());
  ArrayRef<Expr> table = getShape(getTable());
  if (table.size() != 2 || !provablyLess(0, table[0]) || !(element.isF32() || element.isF64()))
    return emitOpError("needs a matrix of f32 or f64 with at least one row");
  auto isList = [](Value list) {
    Type type = getElementType(list);
    return getShape(list).size() == 1 && (type.isInteger(32) || type.isInteger(64));
  };
  if (!isList(getIndices()) || !isList(getStarts()) || !isList(getEnds()) ||
      getShape(getStarts()) != getShape(getEnds()))
    return emitOpError("needs lists of i32 or i64, and as many starts as ends");
  if (getWeights() && getWeights().getType() != TensorType::get(getShape(getIndices()), element))
    return emitOpError("needs a weight of the table's type for each index");
  if (getLength().getType() != TensorType::get({}, mlir::IntegerType::get(getContext(), 64)) ||
      getValid().getType() != TensorType::get({}, mlir::IntegerType::get(getContext(), 1)) ||
      getRows().getType() != TensorType::get({getShape(getStarts())[0], table[1]}, element))
    return emitOpError("has types that do not fit");
  return success();
}

LogicalResult FourierOp::verify() {
  if (getNumOperands() > 2 || getNumResults() > 2 || getNumOperands() + getNumResults() < 3 ||
      !llvm::all_equal(getOperandTypes()) || !llvm::all_equal(getResultTypes()))
    return emitOpError("needs complex inputs or results, whose two parts have one type");
  Value signal = getNumResults() == 1 ? getResult(0) : getOperand(0);
  Value bins = getNumResults() == 1 ? getOperand(0) : getResult(0);
  Exprs shape(getShape(signal));
  Type element = getElementType(signal);
  if (getAxis() >= shape.size() || !shape[getAxis()].isConstant() || shape[getAxis()] == 0 ||
      !(element.isF32() || element.isF64()))
    return emitOpError("needs f32 or f64, and an axis of a fixed length that is not 0");
  if (getNumOperands() != getNumResults())
    shape[getAxis()] = floorDiv(shape[getAxis()], 2) + 1;
  if (bins.getType() != TensorType::get(shape, element))
    return emitOpError("has types that do not fit");
  return success();
}

LogicalResult ForestOp::verify() {
  if (!llvm::is_contained<StringRef>({"sum", "min", "max", "leaves"}, getMode()))
    return emitOpError("needs the mode sum, min, max or leaves");
  auto isMatrix = [](Value tensor, Type element) {
    ArrayRef<Expr> shape = getShape(tensor);
    return getElementType(tensor) == element && shape.size() == 2 && shape[1].isConstant() &&
           shape[1] != 0;
  };
  auto isTable = [&](Value tensor, Type element) {
    return isMatrix(tensor, element) && getShape(tensor)[0].isConstant() &&
           getShape(tensor)[0] != 0;
  };
  Type key = getElementType(getKeys());
  if (!(key.isInteger(32) || key.isInteger(64)) || !isMatrix(getKeys(), key) ||
      (getCategories() &&
       (!isMatrix(getCategories(), key) || getShape(getCategories())[0] != getShape(getKeys())[0])))
    return emitOpError("needs keys and categories of i32 or i64, with as many rows");
  mlir::Builder types(getContext());
  Type word = types.getI32Type();
  if (!isTable(getNodes(), word) || !isTable(getTrees(), word) || getShape(getTrees())[1] != 2 ||
      !(key == word ? getShape(getNodes())[1] == 2 || getShape(getNodes())[1] == 3
                    : getShape(getNodes())[1] == 4))
    return emitOpError("needs tables of nodes and trees that fit its keys");
  Type real = key == word ? Type(types.getF32Type()) : types.getF64Type();
  auto listsTrees = [&](Value tensor) {
    return isMatrix(tensor, word) && getShape(tensor)[1] == getShape(getTrees())[0];
  };
  if (!(getMode() == "leaves" ? listsTrees(getResult()) && !getValues()
                              : isMatrix(getResult(), real)) ||
      getShape(getResult())[0] != getShape(getKeys())[0] ||
      (getValues() &&
       (!isTable(getValues(), real) || getShape(getValues())[1] != getShape(getResult())[1])) ||
      (getLeaves() && !listsTrees(getLeaves())) ||
      (getCrowns() && getElementType(getCrowns()) != word))
    return emitOpError("has types that do not fit");
  return success();
}

LogicalResult DimOp::verify() {
  if (getDims().size() != 1 || !areDimensions(getDims()) || !isSingle(getValue(), 64))
    return emitOpError("needs one dimension and a single i64");
  return success();
}

LogicalResult IfOp::verifyRegions() {
  if (!isSingle(getCondition(), 1) || !areDimensions(getDims()))
    return emitOpError("needs a single boolean, and may define only dimensions");
  for (mlir::Region *region : getRegions())
    if (YieldOp yield = findYield(*region);
        !yield || !canBecome(yield.getValues(), getResults(), getDims()))
      return emitOpError("has a region that does not yield its results");
  return success();
}

LogicalResult LoopOp::verifyRegions() {
  ValueRange carried = getBody()->getArguments();
  if (getCounter().size() != 1 || getLimit().size() != 1 || getCount().size() > 1 ||
      !areDimensions(getCounter()) || !areDimensions(getCount()) || !areDimensions(getDims()))
    return emitOpError("needs one counter and one limit, and may define only dimensions");
  YieldOp yield = findYield(getRegion());
  if (!yield || yield.getNumOperands() != getNumResults() || getNumResults() < carried.size() ||
      !llvm::equal(getResults().take_front(carried.size()).getTypes(), carried.getTypes()) ||
      !canBecome(getInitial(), carried, getDims()) ||
      !canBecome(yield.getValues().take_front(carried.size()), carried, getDims()))
    return emitOpError("has carried tensors that do not fit");
  if (!getCount().empty() && (carried.empty() || !isSingle(carried[0], 1)))
    return emitOpError("needs a single boolean as its first carried tensor");
  for (auto [slice, stack] :
       llvm::drop_begin(llvm::zip(yield.getValues(), getResults()), carried.size())) {
    Exprs shape(getCount().empty() ? getLimit() : getCount());
    if (auto type = dyn_cast<TensorType>(slice.getType()))
      llvm::append_range(shape, type.getShape());
    if (!isa<TensorType>(slice.getType()) ||
        stack.getType() != TensorType::get(shape, getElementType(slice)))
      return emitOpError("has a result that is not the stack of its slices");
  }
  return success();
}

LogicalResult DotOp::verify() { return verifyMatrixProduct(*this); }

LogicalResult AttendOp::verify() {
  if (failed(verifyMatrixProduct(*this)))
    return mlir::failure();
  if (!getType().getElementType().isF32() || !getType().getShape().back().isConstant())
    return emitOpError("needs values of f32, of a static size");
  return success();
}

LogicalResult ConvOp::verify() {
  ArrayRef<Expr> input = getShape(getInput());
  ArrayRef<Expr> filter = getShape(getFilter());
  ArrayRef<Expr> result = getType().getShape();
  size_t rank = getStrides().size() + 2;
  auto groups = int64_t(getGroups());
  if (input.size() != rank || filter.size() != rank || result.size() != rank ||
      getDilations().size() != rank - 2 || getPadding().size() != rank - 2 || groups < 1 ||
      !getTensorType(getFilter()).getStaticShape() || input.back() != filter[rank - 2] * groups ||
      result.front() != input.front() || result.back() != filter.back() ||
      mod(filter.back(), groups) != 0)
    return emitOpError("has shapes that do not fit");
  return verifyContractionTypes(*this);
}

LogicalResult WinogradInputOp::verify() {
  ArrayRef<Expr> image = getShape(getInput());
  if (image.empty())
    return emitOpError("needs an image");
  Exprs outputs{image.front()};
  llvm::append_range(outputs, getOutputs());
  return verifyWinograd(*this, getInput(), outputs, getResult(), image.back());
}

LogicalResult WinogradOutputOp::verify() {
  ArrayRef<Expr> result = getType().getShape();
  if (result.empty())
    return emitOpError("needs to give an image");
  if (failed(verifyWinograd(*this, getImage(), result.drop_back(), getInput(), result.back())))
    return mlir::failure();
  Exprs filter =
      WinogradShape::of(*this).getPlainFilterShape(getShape(getImage()).back(), result.back());
  if (getShape(getFilter()) != ArrayRef<Expr>(filter))
    return emitOpError("needs the convolution's packed filter");
  return success();
}

bool ScanOp::isFloatSum() {
  mlir::Block &body = *getBody();
  auto sum = dyn_cast<arith::AddFOp>(body.front());
  return sum && sum.getType().isF32() && getNumResults() == 1 && sum.getLhs() != sum.getRhs() &&
         llvm::all_of(sum->getOperands(), llvm::IsaPred<mlir::BlockArgument>) &&
         body.back().getOperand(0) == sum.getResult();
}

LogicalResult AssertOp::verify() {
  if (!isSingle(getCondition(), 1))
    return emitOpError("needs a single boolean");
  if (bool(getChoice()) != getOthers().has_value() || (getChoice() && !isSingle(getChoice(), 32)))
    return emitOpError("needs a single i32 to choose among its messages");
  return success();
}

LogicalResult KernelOp::verifyRegions() {
  if (!llvm::equal(getBody()->getArgumentTypes(), getInputs().getTypes()))
    return emitOpError("needs a body argument for each input");
  return verifyYield(*this, getResultTypes());
}

} // namespace tencast::graph
