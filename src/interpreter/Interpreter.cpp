// Runs operations in order, and holds each tensor until its last use.
#include "interpreter/Interpreter.h"

#include "graph/Control.h"
#include "graph/Weights.h"
#include "interpreter/Ops.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"

namespace tencast::interpreter {
namespace {

using Tensors = std::vector<HostTensor>;
using Environment = llvm::DenseMap<Value, HostTensor>;

/// A model of a few bytes can describe any constant. One of this size takes seconds.
constexpr int64_t maxConstantElements = 1 << 24;

/// The tensors that an operation takes, or that its regions use from outside.
llvm::SetVector<Value> getUsedTensors(Operation *op) {
  llvm::SetVector<Value> used(llvm::from_range, op->getOperands());
  op->walk([&](Operation *nested) {
    for (Value operand : nested->getOperands())
      if (Operation *owner = operand.getParentBlock()->getParentOp();
          isa<graph::TensorType>(operand.getType()) && (!owner || !op->isAncestor(owner)))
        used.insert(operand);
  });
  return used;
}

Expected<Tensors> getConstant(Operation *op) {
  TENCAST_TRY(graph::Blob bytes, graph::getBytes(op));
  Value result = op->getResult(0);
  TENCAST_TRY(SmallVector<int64_t> shape, evaluateAll(graph::getShape(result), {}));
  return Tensors{{graph::getStorageType(graph::getElementType(result)), llvm::to_vector<6>(shape),
                  std::const_pointer_cast<char>(bytes.data)}};
}

Error concatenate(graph::ConcatOp op, TensorLookup lookup, const HostTensor &result) {
  if (result.getElementCount() == 0)
    return Error::success();
  int64_t rows = countElements(ArrayRef(result.shape).take_front(op.getAxis()));
  int64_t resultRowBytes = result.getByteSize() / rows;
  char *column = result.data.get();
  for (Value value : op.getInputs()) {
    HostTensor input = lookup(value);
    int64_t rowBytes = input.getByteSize() / rows;
    for (int64_t row = 0; row < rows; ++row)
      std::copy_n(input.data.get() + (row * rowBytes), rowBytes, column + (row * resultRowBytes));
    column += rowBytes;
  }
  return Error::success();
}

int64_t readIndex(const HostTensor &tensor) {
  int64_t value = 0;
  std::memcpy(&value, tensor.data.get(), sizeof(value));
  return value;
}

Error replaceBox(graph::UpdateOp op, TensorLookup lookup, const DimValues &dims,
                 const HostTensor &result) {
  std::copy_n(lookup(op.getBase()).data.get(), result.getByteSize(), result.data.get());
  HostTensor patch = lookup(op.getPatch());
  if (patch.getElementCount() == 0)
    return Error::success();
  SmallVector<int64_t> origin;
  for (auto [start, size, extent] : llvm::zip_equal(op.getOrigin(), patch.shape, result.shape)) {
    Expr known = start.bind(dims).substitute([&](const Atom &atom) -> std::optional<Expr> {
      if (atom.kind != Atom::Operand)
        return std::nullopt;
      return maximum(minimum(readIndex(lookup(op.getDynamic()[atom.id])), atom.lhs - 1), 0);
    });
    TENCAST_TRY(origin.emplace_back(), known.evaluate(dims));
    if (origin.back() < 0 || origin.back() + size > extent)
      return makeError("its box lies outside its base");
  }
  int64_t width = getInfo(result.type).bytes;
  for (int64_t element = 0; element < patch.getElementCount(); ++element) {
    int64_t offset = 0;
    for (int64_t axis = std::ssize(origin), rest = element, stride = 1; axis-- > 0;) {
      offset += (origin[axis] + rest % patch.shape[axis]) * stride;
      rest /= patch.shape[axis];
      stride *= result.shape[axis];
    }
    std::copy_n(patch.data.get() + (element * width), width, result.data.get() + (offset * width));
  }
  return Error::success();
}

Error checkRequirement(graph::RequireOp op, const DimValues &dims) {
  TENCAST_TRY(SmallVector<int64_t> values, evaluateAll(op.getConditions(), dims));
  if (llvm::any_of(values, [](int64_t value) { return value < 0; }))
    return llvm::createStringError(op.getMessage());
  return Error::success();
}

Error checkAssertion(graph::AssertOp op, TensorLookup lookup) {
  if (*lookup(op.getCondition()).data != 0)
    return Error::success();
  uint32_t choice = 0;
  if (op.getChoice())
    std::memcpy(&choice, lookup(op.getChoice()).data.get(), sizeof(choice));
  if (choice == 0 || op.getOthersAttr().empty())
    return llvm::createStringError(op.getMessage());
  mlir::ArrayAttr others = op.getOthersAttr();
  return llvm::createStringError(
      cast<mlir::StringAttr>(others[std::min<size_t>(choice, others.size()) - 1]).getValue());
}

Expected<HostTensor> allocate(Value tensor, const DimValues &dims) {
  TENCAST_TRY(SmallVector<int64_t> shape, evaluateAll(graph::getShape(tensor), dims));
  return HostTensor::allocate(graph::getStorageType(graph::getElementType(tensor)), shape);
}

Expected<Tensors> compute(Operation *op, TensorLookup lookup, const DimValues &dims) {
  Tensors results;
  for (Value value : op->getResults()) {
    if (!isa<graph::TensorType>(value.getType()))
      return makeError("its result is not a tensor");
    TENCAST_TRY(results.emplace_back(), allocate(value, dims));
  }
  if (llvm::all_of(results, [](const HostTensor &result) { return result.getElementCount() == 0; }))
    return results;
  if (auto map = dyn_cast<graph::MapOp>(op))
    TENCAST_CHECK(evaluateMap(map, lookup, dims, results[0]));
  else if (auto reduce = dyn_cast<graph::ReduceOp>(op))
    TENCAST_CHECK(evaluateReduce(reduce, lookup, results));
  else if (auto scan = dyn_cast<graph::ScanOp>(op))
    TENCAST_CHECK(evaluateScan(scan, lookup, results));
  else if (auto scatter = dyn_cast<graph::ScatterOp>(op))
    TENCAST_CHECK(evaluateScatter(scatter, lookup, results[0]));
  else if (auto sort = dyn_cast<graph::SortOp>(op))
    TENCAST_CHECK(evaluateSort(sort, lookup, results));
  else if (auto bags = dyn_cast<graph::LookupOp>(op))
    evaluateLookup(bags, lookup, results[0], results[1]);
  else if (auto forest = dyn_cast<graph::ForestOp>(op))
    TENCAST_CHECK(evaluateForest(forest, lookup, results[0]));
  else if (auto fourier = dyn_cast<graph::FourierOp>(op))
    TENCAST_CHECK(evaluateFourier(fourier, lookup, results));
  else if (auto length = dyn_cast<graph::LengthOp>(op))
    std::memcpy(results[0].data.get(), lookup(length.getInput()).shape.data(), sizeof(int64_t));
  else if (auto dot = dyn_cast<graph::DotOp>(op))
    TENCAST_CHECK(evaluateDot(lookup(dot.getLhs()), lookup(dot.getRhs()), results[0]));
  else if (auto attend = dyn_cast<graph::AttendOp>(op))
    TENCAST_CHECK(evaluateAttend(attend, lookup, results[0]));
  else if (auto conv = dyn_cast<graph::ConvOp>(op))
    TENCAST_CHECK(evaluateConv(conv, lookup, dims, results[0]));
  else if (auto first = dyn_cast<graph::WinogradInputOp>(op))
    TENCAST_CHECK(evaluateWinogradInput(first, lookup(first.getInput()), dims, results[0]));
  else if (auto last = dyn_cast<graph::WinogradOutputOp>(op))
    TENCAST_CHECK(evaluateWinogradOutput(last, lookup, dims, results[0]));
  else if (auto concat = dyn_cast<graph::ConcatOp>(op))
    TENCAST_CHECK(concatenate(concat, lookup, results[0]));
  else if (auto update = dyn_cast<graph::UpdateOp>(op))
    TENCAST_CHECK(replaceBox(update, lookup, dims, results[0]));
  else
    return makeError("the interpreter does not know this operation");
  return results;
}

std::string describe(Operation *op) {
  std::vector<std::string> nodes = graph::getSourceNodes(op->getLoc());
  StringRef name = op->getName().getStringRef();
  return nodes.empty() ? name.str() : (name + " of '" + llvm::join(nodes, "', '") + "'").str();
}

/// Checks an input against the signature, and records the dimensions that it shows.
Error bindInput(const Placeholder &expected, const HostTensor &input, DimValues &dims) {
  if (input.type != expected.type)
    return makeError("expected {0}, but got {1}", getInfo(expected.type).name,
                     getInfo(input.type).name);
  auto mismatch = [&](const std::string &detail) {
    auto names = llvm::map_range(expected.shape, [](const Expr &extent) { return extent.str(); });
    return makeError("expected the shape [{0}], but got [{1}]{2}", llvm::join(names, ", "),
                     llvm::iterator_range(input.shape), detail);
  };
  if (input.shape.size() != expected.shape.size())
    return mismatch("");
  for (auto [extent, actual] : llvm::zip_equal(expected.shape, input.shape)) {
    const Atom *dim = extent.asAtom();
    if (!dim) {
      if (extent.asConstant() != actual)
        return mismatch("");
      continue;
    }
    if (actual < dim->range.min || actual > dim->range.max)
      return mismatch(
          llvm::formatv("; '{0}' must be in {1}..{2}", dim->name, dim->range.min, dim->range.max));
    if (int64_t known = dims.try_emplace(dim->name, actual).first->second; known != actual)
      return mismatch(llvm::formatv("; '{0}' is already {1}", dim->name, known));
  }
  return Error::success();
}

/// One run. The dimensions change as operations define them.
struct Runner {
  /// Runs `ops`, which use only each other's results and what `tensors` holds.
  Expected<Tensors> runInOrder(ArrayRef<Operation *> ops, Environment tensors, ValueRange wanted) {
    llvm::DenseMap<Value, int64_t> usesLeft;
    for (Value tensor : wanted)
      ++usesLeft[tensor];
    for (Operation *op : ops)
      for (Value tensor : getUsedTensors(op))
        ++usesLeft[tensor];

    auto lookup = [&](Value tensor) { return tensors.lookup(tensor); };
    for (Operation *op : ops) {
      TENCAST_TRY(Tensors results, run(op, lookup));
      for (auto [value, result] : llvm::zip_equal(op->getResults(), results)) {
        if (visit && !isa<graph::ConstantOp, graph::WeightOp>(op))
          visit(value, result);
        if (usesLeft.contains(value))
          tensors[value] = std::move(result);
      }
      for (Value tensor : getUsedTensors(op))
        if (--usesLeft[tensor] == 0)
          tensors.erase(tensor);
    }
    return Tensors(llvm::map_iterator(wanted.begin(), lookup),
                   llvm::map_iterator(wanted.end(), lookup));
  }

  Expected<Tensors> runBlock(mlir::Block &block, ArrayRef<HostTensor> arguments,
                             TensorLookup outside) {
    Environment tensors;
    for (Value tensor : getUsedTensors(block.getParentOp()))
      tensors[tensor] = outside(tensor);
    for (auto [argument, tensor] : llvm::zip_equal(block.getArguments(), arguments))
      tensors[argument] = tensor;
    SmallVector<Operation *> ops;
    for (Operation &op : block.without_terminator())
      if (!isa<arith::ConstantOp>(op))
        ops.push_back(&op);
    return runInOrder(ops, std::move(tensors), block.getTerminator()->getOperands());
  }

  Error define(const Expr &symbol, int64_t value) {
    const Atom &dim = *symbol.asAtom();
    if (value < dim.range.min || value > dim.range.max)
      return makeError("the size '{0}' is {1}, outside its range {2}..{3}", dim.name, value,
                       dim.range.min, dim.range.max);
    dims[dim.name] = value;
    return Error::success();
  }

  /// Gives those extents of `targets` that are among `defined` the values that `tensors` have.
  Error takeExtents(ValueRange targets, ArrayRef<HostTensor> tensors, ArrayRef<Expr> defined) {
    for (auto [target, tensor] : llvm::zip(targets, tensors))
      for (auto [extent, actual] : llvm::zip_equal(graph::getShape(target), tensor.shape))
        if (llvm::is_contained(defined, extent))
          TENCAST_CHECK(define(extent, actual));
    return Error::success();
  }

  Expected<Tensors> runBranch(graph::IfOp op, TensorLookup lookup) {
    mlir::Region &taken = op->getRegion(*lookup(op.getCondition()).data != 0 ? 0 : 1);
    TENCAST_TRY(Tensors results, runBlock(taken.front(), {}, lookup));
    TENCAST_CHECK(takeExtents(op.getResults(), results, op.getDims()));
    return results;
  }

  Expected<Tensors> runLoop(graph::LoopOp op, TensorLookup lookup) {
    Tensors carried;
    llvm::append_range(carried, llvm::map_range(op.getInitial(), lookup));
    std::vector<std::string> stacks(op.getNumResults() - carried.size());
    TENCAST_TRY(int64_t limit, op.getLimit()[0].evaluate(dims));
    int64_t count = 0;
    for (;; ++count) {
      TENCAST_CHECK(takeExtents(op.getResults(), carried, op.getDims()));
      if (count >= limit || (!op.getCount().empty() && *carried[0].data == 0))
        break;
      TENCAST_CHECK(define(op.getCounter()[0], count));
      TENCAST_TRY(Tensors yielded, runBlock(*op.getBody(), carried, lookup));
      for (auto [stack, slice] : llvm::zip(stacks, llvm::drop_begin(yielded, carried.size())))
        stack.append(slice.data.get(), slice.getByteSize());
      std::copy_n(yielded.begin(), carried.size(), carried.begin());
    }
    if (!op.getCount().empty())
      TENCAST_CHECK(define(op.getCount()[0], count));
    for (const std::string &stack : stacks) {
      TENCAST_TRY(HostTensor tensor, allocate(op.getResult(carried.size()), dims));
      llvm::copy(stack, carried.emplace_back(tensor).data.get());
    }
    return carried;
  }

  Error runStatement(Operation *op, TensorLookup lookup) {
    if (auto require = dyn_cast<graph::RequireOp>(op))
      return checkRequirement(require, dims);
    if (auto assertion = dyn_cast<graph::AssertOp>(op))
      return checkAssertion(assertion, lookup);
    auto dim = cast<graph::DimOp>(op);
    int64_t value = readIndex(lookup(dim.getValue()));
    Interval range = dim.getDims()[0].getRange();
    return define(dim.getDims()[0],
                  dim.getClamped() ? std::clamp(value, range.min, range.max) : value);
  }

  Expected<Tensors> run(Operation *op, TensorLookup lookup) {
    if (isa<graph::ConstantOp, graph::WeightOp>(op))
      return getConstant(op);
    if (auto kernel = dyn_cast<graph::KernelOp>(op))
      return runBlock(*kernel.getBody(), llvm::map_to_vector(kernel.getInputs(), lookup), lookup);
    if (auto branch = dyn_cast<graph::IfOp>(op))
      return runBranch(branch, lookup);
    if (auto loop = dyn_cast<graph::LoopOp>(op))
      return runLoop(loop, lookup);
    if (isa<graph::RequireOp, graph::AssertOp, graph::DimOp>(op)) {
      TENCAST_CHECK(runStatement(op, lookup));
      return Tensors();
    }
    if (auto callback = dyn_cast<graph::CallbackOp>(op))
      return makeError("the interpreter cannot run the callback at {0}", callback.getSource());
    if (isa<graph::SeedOp>(op)) {
      TENCAST_TRY(HostTensor tensor, allocate(op->getResult(0), dims));
      std::memcpy(tensor.data.get(), &seed, sizeof(seed));
      return Tensors{tensor};
    }
    Expected<Tensors> results = compute(op, lookup, dims);
    if (!results)
      return withContext(describe(op), results.takeError());
    return results;
  }

  DimValues dims;
  Visitor visit = nullptr;
  uint64_t seed = 0;
};

} // namespace

Expected<SmallVector<int64_t>> evaluateAll(ArrayRef<Expr> exprs, const DimValues &dims) {
  SmallVector<int64_t> values;
  for (const Expr &expr : exprs) {
    TENCAST_TRY(values.emplace_back(), expr.evaluate(dims));
  }
  return values;
}

Expected<Tensors> evaluate(Operation *op, TensorLookup lookup, const DimValues &dims) {
  return Runner{dims}.run(op, lookup);
}

Expected<HostTensor> evaluateConstant(Value tensor) {
  // A depth-first search, in which an operation comes up twice: to enter it, and to leave it.
  SmallVector<std::pair<Operation *, bool>> stack = {{tensor.getDefiningOp(), false}};
  llvm::DenseSet<Operation *> entered;
  SmallVector<Operation *> order;
  while (!stack.empty()) {
    auto [op, leaving] = stack.pop_back_val();
    if (!op)
      return makeError("the tensor depends on an input");
    if (leaving) {
      if (!isa<graph::WeightOp>(op) &&
          provablyLess(maxConstantElements,
                       graph::getTensorType(op->getResult(0)).getElementCount()))
        return makeError("a constant that decides a shape is past the limit of 2^24 elements");
      order.push_back(op);
    } else if (entered.insert(op).second) {
      stack.emplace_back(op, true);
      for (Value used : getUsedTensors(op))
        stack.emplace_back(used.getDefiningOp(), false);
    }
  }
  TENCAST_TRY(Tensors results, Runner().runInOrder(order, Environment(), tensor));
  return results.front();
}

Expected<Tensors> runKernel(mlir::Block &body, ArrayRef<HostTensor> inputs, const DimValues &dims,
                            Visitor visit) {
  return Runner{dims, visit}.runBlock(body, inputs, nullptr);
}

Expected<Tensors> run(mlir::func::FuncOp function, ArrayRef<HostTensor> inputs, Visitor visit) {
  Signature signature = graph::getSignature(function);
  if (inputs.size() != signature.inputs.size())
    return makeError("expected {0} inputs, but got {1}", signature.inputs.size(), inputs.size());
  DimValues dims;
  for (auto [expected, input] : llvm::zip_equal(signature.inputs, inputs))
    TENCAST_CHECK(withContext("input '" + expected.name + "'", bindInput(expected, input, dims)));

  Exprs inputDims = graph::getSymbols(signature.dims);
  for (auto require : function.getOps<graph::RequireOp>())
    if (graph::isCheckedOnEntry(require, inputDims))
      TENCAST_CHECK(checkRequirement(require, dims));

  TENCAST_TRY(Tensors results, runKernel(function.front(), inputs, dims, visit));
  // A result may be an input, a weight or another result, but the caller may write to an output.
  for (auto [output, result] : llvm::zip_equal(signature.outputs, results)) {
    result.type = output.type;
    TENCAST_TRY(result, result.copy());
  }
  return results;
}

} // namespace tencast::interpreter
