// Makes a function of graph operations smaller. Work on constants stays as long as it is used.
#include "debug/Child.h"
#include "debug/reduce/IRCase.h"
#include "driver/Progress.h"
#include "graph/Builder.h"
#include "graph/Constants.h"
#include "graph/Control.h"
#include "graph/Maps.h"
#include "graph/Schedule.h"
#include "graph/Substitute.h"
#include "graph/Weights.h"
#include "interpreter/Interpreter.h"
#include "support/Samples.h"

#include "llvm/ADT/StringSet.h"

namespace tencast::debug {
namespace {

using mlir::func::FuncOp;

using TensorValues = llvm::DenseMap<Value, HostTensor>;

FuncOp findMain(mlir::ModuleOp module) { return module.lookupSymbol<FuncOp>("main"); }

/// The ops that do more than compute constants.
SmallVector<Operation *> listNodes(FuncOp main) {
  graph::Constants constants(main.front());
  SmallVector<Operation *> nodes;
  for (Operation &op : main.front().without_terminator())
    if (op.getNumResults() == 0 || !constants.contains(op.getResult(0)))
      nodes.push_back(&op);
  return nodes;
}

std::vector<HostTensor> getArgumentValues(FuncOp main, const TensorValues &values) {
  std::vector<HostTensor> inputs;
  for (auto [argument, port] : llvm::zip(main.getArguments(), graph::getSignature(main).inputs))
    inputs.emplace_back(values.at(argument)).type = port.type;
  return inputs;
}

/// A function under change, with the values of its tensors.
struct MutableGraph {
  driver::Module module;
  TensorValues values = TensorValues();

  FuncOp getMain() const { return findMain(*module); }

  /// The inputs and the weights.
  Values getSources() const {
    Values sources(getMain().getArguments());
    getMain().walk([&](Operation *op) {
      if (isStored(op))
        sources.push_back(op->getResult(0));
    });
    return sources;
  }

  /// With no data, if it is not known.
  HostTensor getValue(Value tensor) const {
    Operation *op = tensor.getDefiningOp();
    return op && isStored(op) ? llvm::expectedToOptional(interpreter::evaluateConstant(tensor))
                                    .value_or(HostTensor())
                              : values.lookup(tensor);
  }

  void setValue(Value source, const HostTensor &value) {
    if (Operation *op = source.getDefiningOp())
      setStoredValue(op, value);
    else
      values[source] = value;
  }

  DimValues getDims() const {
    DimValues dims;
    for (Value input : getMain().getArguments())
      for (auto [extent, size] : llvm::zip(graph::getShape(input), values.at(input).shape))
        if (const Atom *dim = extent.asAtom())
          dims[dim->name] = size;
    return dims;
  }

  /// Runs the function in a child, and keeps what it computes. False if it does not run.
  Expected<bool> evaluate() {
    Values tensors;
    for (Operation *node : listNodes(getMain()))
      llvm::append_range(tensors, node->getResults());
    auto run = [&]() -> Expected<ChildOutput> {
      auto keep = [&](Value tensor, HostTensor &value) {
        if (tensor.getParentBlock() == &getMain().front())
          values[tensor] = value;
      };
      TENCAST_CHECK(
          interpreter::run(getMain(), getArgumentValues(getMain(), values), keep).takeError());
      ChildOutput output;
      for (Value tensor : tensors)
        output.tensors.push_back(values.at(tensor));
      return output;
    };
    TENCAST_TRY(ChildResult child, runInChild(run, evaluationSeconds));
    for (auto [tensor, value] : llvm::zip(tensors, child.output.tensors))
      values[tensor] = value;
    return child.kind == ChildResult::Success;
  }
};

/// Whether each dimension is an input's, or is defined by an op.
bool definesAllDims(FuncOp function) {
  Exprs defined = graph::getSymbols(graph::getSignature(function).dims);
  for (Operation *op : graph::getAllOps(function.front()))
    llvm::append_range(defined, graph::getDefinedDims(op));
  bool areAllDefined = true;
  graph::substituteDims(function, [&](const Atom &dim) {
    areAllDefined &= llvm::is_contained(defined, Expr::symbol(dim.name, dim.range));
    return std::nullopt;
  });
  return areAllDefined;
}

bool staysInside(graph::ReadOp read) {
  return !read.getGuards().empty() ||
         llvm::all_of_zip(read.getPosition(), graph::getShape(read.getTensor()), provablyLess);
}

/// Gives the function these results, and drops the inputs that it no longer reads. Nothing is state
/// any more.
void setPorts(FuncOp function, Signature signature, ArrayRef<Value> results) {
  mlir::Block &body = function.front();
  body.getTerminator()->setOperands(results);
  graph::eraseDeadOps(body);
  for (size_t index = body.getNumArguments(); index-- > 0;) {
    if (body.getArgument(index).use_empty()) {
      body.eraseArgument(index);
      signature.inputs.erase(signature.inputs.begin() + index);
    }
  }
  for (Placeholder &port : llvm::concat<Placeholder>(signature.inputs, signature.outputs))
    port = {port.name, port.type, port.shape, /*slot=*/-1, /*capacity=*/{}, port.length};
  function.removeArgAttrsAttr();
  function.removeResAttrsAttr();
  function.setType(
      mlir::FunctionType::get(function.getContext(), body.getArgumentTypes(), ValueRange(results)));
  graph::setSignature(function, signature);
  // New outputs may need their copies.
  if (driver::getProgress(function) == "insert-copies")
    driver::setProgress(function, "fuse");
}

class GraphCase : public IRCase {
public:
  GraphCase(std::shared_ptr<Environment> environment, MutableGraph next, bool runs)
      : IRCase(std::move(environment), std::move(next.module)), values(std::move(next.values)),
        runs(runs) {}

  size_t getNodeCount() const override { return listNodes(findMain(*module)).size(); }
  size_t getOutputCount() const override { return findMain(*module).getNumResults(); }
  size_t getTensorCount() const override {
    return findMain(*module).getNumArguments() + getDataOps(*module).size();
  }

  std::vector<NamedTensor> getInputs() const override {
    FuncOp main = findMain(*module);
    std::vector<NamedTensor> inputs;
    for (auto [port, value] :
         llvm::zip(graph::getSignature(main).inputs, getArgumentValues(main, values)))
      inputs.push_back({port.name, value});
    return inputs;
  }

  Result withValues() const override {
    MutableGraph next = copy();
    TENCAST_TRY(bool hasRun, next.evaluate());
    return std::make_shared<GraphCase>(environment, std::move(next), hasRun);
  }

  Result withoutNodes(IndexRange range) const override {
    MutableGraph next = copy();
    FuncOp main = next.getMain();
    Signature signature = graph::getSignature(main);
    SmallVector<Operation *> nodes = listNodes(main);
    llvm::DenseSet<Operation *> removed(nodes.begin() + range.first, nodes.begin() + range.end);
    auto isRemoved = [&](Operation *op) {
      return op && removed.contains(main.front().findAncestorOpInBlock(*op));
    };
    llvm::StringSet<> names;
    for (const Placeholder &port : llvm::concat<Placeholder>(signature.inputs, signature.outputs))
      names.insert(port.name);
    auto makePort = [&](Value tensor) {
      std::string name;
      for (size_t number = names.size(); name.empty() || !names.insert(name).second; ++number)
        name = "cut" + std::to_string(number);
      return Placeholder{name, graph::getStorageType(graph::getElementType(tensor))};
    };

    Values results;
    std::vector<Placeholder> oldOutputs = std::exchange(signature.outputs, {});
    for (auto [result, port] :
         llvm::zip_equal(main.front().getTerminator()->getOperands(), oldOutputs))
      if (!isRemoved(result.getDefiningOp()))
        results.push_back(result), signature.outputs.push_back(port);
    main.front().getTerminator()->setOperands({});
    DimValues dims = next.getDims();
    for (Operation *node : nodes) {
      for (Value tensor : node->getResults()) {
        if (!isRemoved(node)) {
          if (llvm::any_of(tensor.getUsers(), isRemoved) && !llvm::is_contained(results, tensor))
            results.push_back(tensor), signature.outputs.push_back(makePort(tensor));
        } else if (!llvm::all_of(tensor.getUsers(), isRemoved)) {
          TENCAST_TRY(bool isCut, makeInput(next, tensor, dims));
          if (!isCut)
            return nullptr;
          signature.inputs.push_back(makePort(tensor));
        }
      }
    }
    for (Operation *node : llvm::reverse(nodes))
      if (isRemoved(node))
        node->erase();
    setPorts(main, signature, results);
    return make(std::move(next));
  }

  Result withoutOutputs(IndexRange removed) const override {
    MutableGraph next = copy();
    Signature signature = graph::getSignature(next.getMain());
    Values results(next.getMain().front().getTerminator()->getOperands());
    results.erase(results.begin() + removed.first, results.begin() + removed.end);
    signature.outputs.erase(signature.outputs.begin() + removed.first,
                            signature.outputs.begin() + removed.end);
    setPorts(next.getMain(), signature, results);
    return make(std::move(next));
  }

  Result withFixedDims() const override {
    MutableGraph next = copy();
    DimValues dims = next.getDims();
    graph::substituteDims(next.getMain(), [&](const Atom &dim) {
      return dims.contains(dim.name) ? std::optional<Expr>(dims.at(dim.name)) : std::nullopt;
    });
    return dims.empty() ? nullptr : make(std::move(next));
  }

  /// Tiles, packed weights and kernels are made for their extents, so those of a schedule stay.
  std::map<int64_t, size_t> getExtents() const override {
    std::map<int64_t, size_t> extents;
    bool isScheduled = false;
    module.get().walk([&](Operation *op) {
      isScheduled |= isa<graph::KernelOp>(op) || graph::hasSchedule(op);
      for (Type type : llvm::concat<Type>(op->getOperandTypes(), op->getResultTypes()))
        if (auto tensor = dyn_cast<graph::TensorType>(type))
          for (const Expr &extent : tensor.getShape())
            extents[extent.asConstant().value_or(1)];
    });
    return isScheduled ? decltype(extents)() : extents;
  }

  Result withExtents(Resize resize) const override {
    MutableGraph next = copy();
    Values sources = next.getSources();
    auto before = llvm::map_to_vector(sources, [&](Value source) { return next.getValue(source); });
    DimValues dims = next.getDims();
    auto inTypes = [&](const Expr &extent) {
      return extent.isConstant() ? Expr(resize(extent.getConstantTerm())) : extent;
    };
    graph::substitute(next.getMain(), inTypes, [&](const Expr &expr) {
      return expr.substitute([&](const Atom &atom) -> std::optional<Expr> {
        if (atom.kind == Atom::Symbol)
          return std::nullopt;
        return (atom.kind == Atom::Index ? Expr::index : Expr::operand)(atom.id, inTypes(atom.lhs));
      });
    });
    for (auto [source, value] : llvm::zip_equal(sources, before)) {
      SmallVector<int64_t> shape = getShape(source, dims);
      if (value.data && shape != value.shape) {
        TENCAST_TRY(HostTensor corner, crop(value, shape));
        next.setValue(source, corner);
      }
    }
    auto findOutside = [](graph::ReadOp read) {
      return mlir::WalkResult(mlir::success(staysInside(read)));
    };
    if (!runs && next.getMain().walk(findOutside).wasInterrupted())
      return nullptr;
    return makeAndRun(std::move(next));
  }

  Result withPlainTensors(IndexRange chosen, Fill fill) const override {
    MutableGraph next = copy();
    Values inputs(next.getMain().getArguments());
    TENCAST_TRY(bool isChanged, refillDataOps(*next.module, chosen, inputs.size(), fill));
    for (auto [index, input] : llvm::enumerate(inputs)) {
      if (!chosen.contains(index))
        continue;
      TENCAST_TRY(std::optional<HostTensor> plain, makePlain(next.getValue(input), fill, index));
      if (plain)
        next.setValue(input, *plain);
      isChanged |= plain.has_value();
    }
    return isChanged ? makeAndRun(std::move(next)) : nullptr;
  }

private:
  Result withChange(llvm::function_ref<bool(mlir::ModuleOp)> change) const override {
    MutableGraph next = copy();
    return change(*next.module) ? make(std::move(next)) : nullptr;
  }

  MutableGraph copy() const {
    mlir::IRMapping mapping;
    MutableGraph next{cast<mlir::ModuleOp>(module.get()->clone(mapping))};
    for (const auto &[original, clone] : mapping.getValueMap())
      if (auto found = values.find(original); found != values.end())
        next.values[clone] = found->second;
    return next;
  }

  static SmallVector<int64_t> getShape(Value tensor, const DimValues &dims) {
    return llvm::map_to_vector(graph::getShape(tensor), [&](const Expr &extent) {
      return extent.bind(dims).getConstantTerm();
    });
  }

  /// False if an extent is more than a number or an input's dimension.
  static Expected<bool> makeInput(MutableGraph &next, Value tensor, const DimValues &dims) {
    if (!llvm::all_of(graph::getShape(tensor), [&](const Expr &extent) {
          return extent.isConstant() || (extent.asAtom() && dims.contains(extent.asAtom()->name));
        }))
      return false;
    HostTensor value = next.getValue(tensor);
    if (SmallVector<int64_t> shape = getShape(tensor, dims); !value.data || value.shape != shape) {
      TENCAST_TRY(value, makeSample(graph::getStorageType(graph::getElementType(tensor)), shape,
                                    next.values.size()));
    }
    Value input = next.getMain().front().addArgument(tensor.getType(), tensor.getLoc());
    tensor.replaceAllUsesWith(input);
    next.values[input] = value;
    return true;
  }

  bool isValid(const MutableGraph &next) const {
    return next.getMain().getNumResults() > 0 && verifies(*next.module) &&
           definesAllDims(next.getMain());
  }

  Ptr make(MutableGraph next) const {
    return isValid(next) ? std::make_shared<GraphCase>(environment, std::move(next), runs)
                         : nullptr;
  }

  Result makeAndRun(MutableGraph next) const {
    if (!isValid(next))
      return nullptr;
    TENCAST_TRY(bool hasRun, runs ? next.evaluate() : false);
    return hasRun == runs ? std::make_shared<GraphCase>(environment, std::move(next), runs)
                          : nullptr;
  }

  TensorValues values;
  bool runs; ///< Whether the interpreter can run it, which takes its weights.
};

} // namespace

Case::Ptr makeGraphCase(std::shared_ptr<IRCase::Environment> environment, driver::Module module,
                        ArrayRef<HostTensor> inputs) {
  MutableGraph next{std::move(module)};
  for (auto [argument, input] : llvm::zip_equal(next.getMain().getArguments(), inputs))
    next.values[argument] = input;
  return std::make_shared<GraphCase>(std::move(environment), std::move(next), /*runs=*/false);
}

} // namespace tencast::debug
