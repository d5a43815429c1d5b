// The pass `bufferize`.
#include "graph/Constants.h"
#include "graph/Control.h"

#include "expr/SizeEstimator.h"
#include "graph/Action.h"
#include "graph/Pass.h"
#include "graph/Sources.h"
#include "graph/Windows.h"
#include "passes/Bodies.h"
#include "program/Passes.h"
#include "program/Program.h"
#include "program/Views.h"

#include "tencast.h"

namespace tencast::program {
namespace {

using graph::getTensorType;

/// What a kernel's name says of it in a profiler or a debugger.
StringRef getKind(mlir::Block &body) {
  if (auto stage = dyn_cast<graph::KernelOp>(body.front()))
    return isa<graph::WinogradInputOp>(stage.getBody()->front()) ? "winograd"
           : body.back().getNumOperands() > 1                    ? "products"
                                                                 : "layers";
  if (graph::isWindowMap(&body.front()))
    return "window";
  if (!body.getOps<graph::AttendOp>().empty())
    return "attention";
  if (!body.getOps<graph::ConvOp>().empty())
    return "conv";
  if (!body.getOps<graph::DotOp>().empty())
    return "dot";
  for (Operation &op : body)
    if (isa<graph::ScanOp, graph::ScatterOp, graph::SortOp, graph::LookupOp, graph::ForestOp,
            graph::FourierOp>(op))
      return op.getName().stripDialect();
  if (isa<graph::WinogradInputOp, graph::WinogradOutputOp>(body.front()))
    return "winograd";
  return body.getOps<graph::ReduceOp>().empty() ? "map" : "reduce";
}

/// That of the largest weight that a constant is made from, or else that of its node.
std::string getConstantName(Value tensor) {
  std::vector<std::string> nodes = graph::getSourceNodes(tensor.getLoc());
  std::string name = nodes.empty() ? "" : nodes.front();
  int64_t largest = 0;
  for (Value source : graph::getSources(tensor))
    if (auto weight = source.getDefiningOp<graph::WeightOp>())
      if (int64_t size = weight.getType().getByteSize().getConstantTerm(); size > largest)
        std::tie(largest, name) = std::pair(size, weight.getKey().str());
  return name;
}

/// One of the two programs, while it is built.
class Program {
public:
  Program(mlir::ModuleOp parent, StringRef moduleName, StringRef name, const Signature &signature)
      : builder(parent.getLoc(), parent.getBody(), parent.getBody()->end()) {
    SizeEstimator likely(signature);
    Exprs dims = graph::getSymbols(signature.dims);
    builder.setInsertionPointToEnd(mlir::ModuleOp::create(builder, moduleName).getBody());
    entry = EntryOp::create(builder, name, ArrayRef<Expr>(dims), llvm::map_to_vector(dims, likely),
                            0, nullptr, nullptr);
    builder.setInsertionPointToEnd(&entry.getRegion().emplaceBlock());

    // Everything else may assume the ranges, so they are checked first.
    for (auto [dim, symbol] : llvm::zip_equal(signature.dims, dims))
      graph::RequireOp::create(builder,
                               ArrayRef<Expr>{symbol - dim.range.min, dim.range.max - symbol},
                               llvm::formatv("the dimension '{0}' must be between {1} and {2}",
                                             dim.name, dim.range.min, dim.range.max)
                                   .str());
  }

  /// Takes the kernel's body, and calls it.
  void call(graph::KernelOp source, ValueRange inputs, ValueRange outputs) {
    auto types = llvm::to_vector(llvm::concat<Type>(inputs.getTypes(), outputs.getTypes()));
    mlir::OpBuilder outside(entry);
    // All have one name until they have been compared.
    auto kernel =
        KernelOp::create(outside, source.getLoc(), "kernel", builder.getTypeArrayAttr(types),
                         /*in_place=*/nullptr, /*scratch=*/nullptr, /*max_tasks=*/nullptr);
    kernel.getRegion().takeBody(source.getRegion());
    auto [equal, isNew] = kernels.try_emplace(kernel);
    if (isNew)
      equal->second.name = llvm::formatv("{0}_{1}_{2}", entry.getSymName(),
                                         getKind(*kernel.getBody()), kernels.size() - 1);
    equal->second.sources.push_back(source.getLoc());
    CallOp::create(builder, source.getLoc(), equal->second.name, inputs, outputs,
                   /*scratch=*/nullptr);
    if (!isNew)
      kernel.erase();
  }

  void nameKernels() {
    for (auto &[kernel, identity] : kernels) {
      cast<KernelOp>(kernel).setSymName(identity.name);
      kernel->setLoc(builder.getFusedLoc(identity.sources));
    }
  }

  mlir::ImplicitLocOpBuilder builder;
  EntryOp entry;
  llvm::DenseMap<Value, Value> buffers; ///< For each tensor.

private:
  struct Identity {
    std::string name;
    SmallVector<mlir::Location, 1> sources; ///< Of each call.
  };
  llvm::DenseMap<Operation *, Identity, passes::EqualOps> kernels;
};

class Bufferizer {
public:
  Bufferizer(mlir::ModuleOp module, mlir::func::FuncOp function, StringRef name)
      : function(function), constants(function.front()),
        model(module, modelModule, name, graph::getSignature(function)),
        weights(module, weightsModule, weightsModule, {}) {}

  mlir::LogicalResult run() {
    mlir::Block &block = function.front();
    if (failed(addPlaceholders()))
      return mlir::failure();
    for (auto concat : graph::getAllOps<graph::ConcatOp>(block)) {
      Exprs position(concat.getType().getRank());
      for (Value part : concat.getInputs()) {
        // A state that grows is already where its next value starts.
        bool isInPlace = position[concat.getAxis()] == 0 && isSameArray(part, concat);
        if (!isInPlace &&
            (!parts.try_emplace(part, concat, position).second || model.buffers.contains(part)))
          return concat.emitError("a part has no kernel of its own; run insert-copies first");
        position[concat.getAxis()] += graph::getShape(part)[concat.getAxis()];
      }
    }
    // One kernel writes all of an update's result, and the next its box.
    for (auto update : graph::getAllOps<graph::UpdateOp>(block)) {
      Exprs origin(update.getOrigin());
      auto place = [&](Value part, const Exprs &position) {
        return part.getDefiningOp<graph::KernelOp>() && !isPlaced(part) &&
               parts.try_emplace(part, update, position).second;
      };
      if (!update.getDynamic().empty())
        return update.emitError("its origin is data; run lower-updates first");
      if (!place(update.getBase(), Exprs(origin.size())) || !place(update.getPatch(), origin))
        return update.emitError("an operand has no kernel of its own; run insert-copies first");
    }
    llvm::for_each(block.getTerminator()->getOperands(),
                   [&](Value output) { absorbReshape(output); });

    // The model goes first, which lays the constants out in the order that it reads them.
    if (failed(lower(block)))
      return mlir::failure();
    for (auto kernel : graph::getAllOps<graph::KernelOp>(block))
      if (kernel.getConstant())
        call(weights, kernel);

    graph::setRings(model.entry, graph::getRings(function));
    for (Program *program : {&model, &weights}) {
      program->entry.setConstantsSize(constantsSize);
      program->nameKernels();
    }
    return mlir::success();
  }

private:
  static BufferType getDenseType(Value tensor) { return BufferType::get(getTensorType(tensor)); }

  mlir::LogicalResult addPlaceholders() {
    Signature signature = graph::getSignature(function);
    auto add = [&](Value tensor, const Placeholder &port, bool isOutput) {
      auto type = BufferType::get(function.getContext(), getTensorType(tensor), port.getStrides());
      return PlaceholderOp::create(model.builder, type, port.slot, isOutput,
                                   signature.isUpdated(port.slot), nullptr);
    };
    for (auto [tensor, port] : llvm::zip_equal(function.getArguments(), signature.inputs))
      model.buffers[tensor] = add(tensor, port, /*isOutput=*/false);
    for (auto [tensor, port] :
         llvm::zip_equal(function.front().getTerminator()->getOperands(), signature.outputs)) {
      auto [known, isNew] = model.buffers.try_emplace(tensor, add(tensor, port, /*isOutput=*/true));
      bool isUnchangedState = !isNew && getPlaceholder(tensor).getIndex() == uint64_t(port.slot);
      if ((!isNew && !isUnchangedState) || constants.contains(tensor))
        return function.emitError("an output has no kernel of its own; run insert-copies first");
    }
    return mlir::success();
  }

  /// Null unless the tensor is an input or an output.
  PlaceholderOp getPlaceholder(Value tensor) const {
    Value buffer = model.buffers.lookup(tensor);
    return buffer ? buffer.getDefiningOp<PlaceholderOp>() : nullptr;
  }

  bool isSameArray(Value lhs, Value rhs) const {
    return getPlaceholder(lhs) && getPlaceholder(rhs) &&
           getPlaceholder(lhs).getIndex() == getPlaceholder(rhs).getIndex();
  }

  bool isPlaced(Value tensor) const {
    return model.buffers.contains(tensor) || parts.contains(tensor) || constants.contains(tensor);
  }

  /// If an output only reshapes a tensor, that tensor is computed in the output's array.
  void absorbReshape(Value output) {
    auto kernel = output.getDefiningOp<graph::KernelOp>();
    PlaceholderOp array = getPlaceholder(output);
    if (!kernel || array.getState() || !isDense(array.getType()) || !isReshape(*kernel.getBody()))
      return;
    Value source = kernel.getInputs()[0];
    if (isPlaced(source) ||
        !isa<graph::KernelOp, graph::ConcatOp, graph::UpdateOp>(source.getDefiningOp()) ||
        !rewrite(kernel, "make-view"))
      return;
    model.buffers[source] = ViewOp::create(model.builder, source.getLoc(), getDenseType(source),
                                           array, ArrayRef<Expr>(0));
    absorbed.insert(kernel);
  }

  /// Gives a slice or a reshape no memory of its own, if only kernels read it.
  bool makeView(graph::KernelOp kernel) {
    if (kernel.getInputs().size() != 1 || kernel.getNumResults() != 1 ||
        isPlaced(kernel.getResult(0)) ||
        !llvm::all_of(kernel->getUsers(), llvm::IsaPred<graph::KernelOp>))
      return false;
    Value base = getBuffer(model, kernel.getInputs()[0]);
    std::optional<Window> window = findWindow(*kernel.getBody(), getBufferType(base));
    // A state may be written while the view is still needed.
    auto array = dyn_cast<PlaceholderOp>(getRoot(base));
    if (!window || (array && array.getState()) || !rewrite(kernel, "make-view"))
      return false;
    model.buffers[kernel.getResult(0)] = ViewOp::create(
        model.builder, kernel.getLoc(), window->type, base, ArrayRef<Expr>(window->offset));
    return true;
  }

  mlir::LogicalResult lower(mlir::Block &block) {
    return mlir::success(llvm::all_of(block.without_terminator(),
                                      [&](Operation &op) { return succeeded(lower(&op)); }));
  }

  /// Lowers `block` into `region`, and ends it by moving the first yielded tensors to `targets`.
  mlir::LogicalResult lowerInto(mlir::Region &region, mlir::Block &block, ValueRange targets,
                                ArrayRef<Expr> dims, llvm::function_ref<void()> placeYielded) {
    mlir::OpBuilder::InsertionGuard guard(model.builder);
    model.builder.setInsertionPointToEnd(&region.emplaceBlock());
    placeYielded();
    if (failed(lower(block)))
      return mlir::failure();
    move(block.getTerminator()->getOperands(), targets, dims);
    return mlir::success();
  }

  void move(ValueRange tensors, ValueRange buffers, ArrayRef<Expr> dims) {
    Values sources;
    Values targets;
    for (auto [tensor, target] : llvm::zip(tensors, buffers)) {
      if (Value source = getBuffer(model, tensor); source != target) {
        sources.push_back(source);
        targets.push_back(target);
      }
    }
    if (!sources.empty())
      MoveOp::create(model.builder, sources, targets, dims);
  }

  Values getBuffers(ValueRange tensors) {
    return llvm::map_to_vector<4>(tensors, [&](Value tensor) { return getBuffer(model, tensor); });
  }

  mlir::LogicalResult lowerBranch(graph::IfOp source) {
    Values results = getBuffers(source.getResults());
    auto branch =
        IfOp::create(model.builder, source.getLoc(), getBuffer(model, source.getCondition()));
    for (unsigned side : {0, 1}) {
      mlir::Block &block = source->getRegion(side).front();
      if (failed(lowerInto(branch->getRegion(side), block, results, source.getDims(), [&] {
            for (auto [tensor, result] : llvm::zip_equal(block.back().getOperands(), results))
              if (getDenseType(tensor) == result.getType())
                model.buffers.try_emplace(tensor, result);
          })))
        return mlir::failure();
    }
    return mlir::success();
  }

  /// A carried tensor lives in the buffer of its result, and a slice is written into its stack.
  mlir::LogicalResult lowerLoop(graph::LoopOp source) {
    mlir::Block &body = *source.getBody();
    Values results = getBuffers(source.getResults());
    ValueRange carried = ArrayRef(results).take_front(body.getNumArguments());
    for (auto [argument, buffer] : llvm::zip_equal(body.getArguments(), carried))
      model.buffers[argument] = buffer;
    move(source.getInitial(), carried, source.getDims());
    auto loop =
        LoopOp::create(model.builder, source.getLoc(), source.getCounter(), source.getLimit(),
                       source.getCount(), source.getCount().empty() ? Value() : carried[0]);
    return lowerInto(loop.getRegion(), body, carried, source.getDims(), [&] {
      for (auto [slice, stack] :
           llvm::drop_begin(llvm::zip(body.back().getOperands(), results), carried.size())) {
        Expr offset = source.getCounter()[0] * getTensorType(slice).getElementCount();
        model.buffers[slice] = ViewOp::create(model.builder, slice.getLoc(), getDenseType(slice),
                                              stack, ArrayRef<Expr>(offset));
      }
    });
  }

  mlir::LogicalResult lower(Operation *op) {
    if (auto branch = dyn_cast<graph::IfOp>(op))
      return lowerBranch(branch);
    if (auto loop = dyn_cast<graph::LoopOp>(op))
      return lowerLoop(loop);
    if (auto kernel = dyn_cast<graph::KernelOp>(op)) {
      if (!kernel.getConstant() && !absorbed.contains(kernel) && !makeView(kernel))
        call(model, kernel);
    } else if (auto check = dyn_cast<graph::AssertOp>(op)) {
      AssertOp::create(model.builder, check.getLoc(), getBuffer(model, check.getCondition()),
                       check.getStatus(), check.getMessage(),
                       check.getChoice() ? getBuffer(model, check.getChoice()) : Value(),
                       check.getOthersAttr());
    } else if (auto callback = dyn_cast<graph::CallbackOp>(op)) {
      Values inputs = getBuffers(callback.getInputs());
      CallbackOp::create(model.builder, op->getLoc(), callback.getIndex(), callback.getSource(),
                         inputs, getBuffers(callback.getResults()));
    } else if (auto dim = dyn_cast<graph::DimOp>(op)) {
      DimOp::create(model.builder, dim.getLoc(), dim.getDims(), getBuffer(model, dim.getValue()),
                    dim.getClamped());
    } else if (auto length = dyn_cast<graph::LengthOp>(op)) {
      LengthOp::create(model.builder, length.getLoc(), getPlaceholder(length.getInput()).getIndex(),
                       graph::getShape(length.getInput()).take_front(), getBuffer(model, length));
    } else if (isa<graph::SeedOp>(op)) {
      SeedOp::create(model.builder, op->getLoc(), getBuffer(model, op->getResult(0)));
    } else if (isa<graph::RequireOp>(op)) {
      model.builder.clone(*op);
    } else if (!isa<graph::ConstantOp, graph::WeightOp, graph::ConcatOp, graph::UpdateOp>(op)) {
      return op->emitOpError("is outside any kernel; run fuse first");
    }
    return mlir::success();
  }

  void call(Program &program, graph::KernelOp kernel) {
    auto lookUp = [&](Value tensor) { return getBuffer(program, tensor); };
    auto isEmpty = [](Value tensor) { return getTensorType(tensor).getElementCount() == 0; };
    if (llvm::all_of(kernel.getResults(), isEmpty)) {
      // The buffers must exist in this block, though they may first be used in an inner one.
      llvm::for_each(kernel.getResults(), lookUp);
      return;
    }
    SmallVector<Value> inputs = llvm::map_to_vector(kernel.getInputs(), lookUp);
    program.call(kernel, inputs, llvm::map_to_vector(kernel.getResults(), lookUp));
  }

  Value getBuffer(Program &program, Value tensor) {
    if (Value known = program.buffers.lookup(tensor))
      return known;
    Value buffer = makeBuffer(program, tensor);
    return program.buffers[tensor] = buffer;
  }

  Value makeBuffer(Program &program, Value tensor) {
    mlir::ImplicitLocOpBuilder builder = program.builder;
    builder.setLoc(tensor.getLoc());
    if (auto part = parts.find(tensor); part != parts.end()) {
      auto &[whole, position] = part->second;
      Value base = getBuffer(program, whole);
      auto type = BufferType::get(builder.getContext(), getTensorType(tensor),
                                  Exprs(getBufferType(base).getStrides()));
      auto view = ViewOp::create(builder, type, base,
                                 ArrayRef<Expr>(getOffset(position, type.getStrides())));
      if (whole.getDefiningOp<graph::ConcatOp>())
        view->setAttr(partAttribute, builder.getUnitAttr());
      return view;
    }

    BufferType type = getDenseType(tensor);
    Value source;
    if (isa<graph::ConstantOp, graph::WeightOp>(tensor.getDefiningOp()))
      source = weights.builder.clone(*tensor.getDefiningOp())->getResult(0);
    if (&program == &model && constants.contains(tensor)) {
      // Later blocks may use it too.
      if (mlir::Block *block = builder.getInsertionBlock(); block != model.entry.getBody())
        builder.setInsertionPoint(
            model.entry.getBody()->findAncestorOpInBlock(*block->getParentOp()));
      int64_t offset = constantsSize;
      constantsSize += int64_t(
          llvm::alignTo(type.getTensor().getByteSize().getConstantTerm(), TENCAST_ALIGNMENT));
      std::string name = getConstantName(tensor);
      weights.buffers[tensor] = ConstantOp::create(weights.builder, type, name, offset, source);
      return ConstantOp::create(builder, type, name, offset, nullptr);
    }
    if (source)
      return PlaceholderOp::create(builder, type, weightsInputs++, /*output=*/false,
                                   /*state=*/false, source);
    return ActivationOp::create(builder, type, nullptr, nullptr);
  }

  mlir::func::FuncOp function;
  graph::Constants constants;
  Program model;
  Program weights;
  /// For each part of a concatenation or an update: the whole, and where in it the part starts.
  llvm::DenseMap<Value, std::pair<Value, Exprs>> parts;
  llvm::DenseSet<Operation *> absorbed; ///< Reshapes whose sources lie in their results.
  int64_t constantsSize = 0;
  int64_t weightsInputs = 0;
};

class BufferizePass : public graph::Pass<BufferizePass, mlir::ModuleOp> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(BufferizePass)
  static constexpr llvm::StringLiteral name = "bufferize";
  static constexpr llvm::StringLiteral summary = "Turn a graph of kernels into calls on buffers";

  BufferizePass() = default;
  BufferizePass(const BufferizePass &other) : Pass(other) {}

  void getDependentDialects(mlir::DialectRegistry &registry) const override {
    registry.insert<ProgramDialect>();
  }

  void runOnOperation() override {
    auto function = getOperation().lookupSymbol<mlir::func::FuncOp>("main");
    if (fails(function ? Error::success() : makeError("there is no function @main")))
      return;
    if (failed(Bufferizer(getOperation(), function, entryName).run()))
      return signalPassFailure();
    graph::eraseButSignature(function);
  }

  Option<std::string> entryName{*this, "name", llvm::cl::desc("The prefix of the bundle's symbols"),
                                llvm::cl::init("model")};
};

} // namespace

std::unique_ptr<mlir::Pass> createBufferizePass(StringRef name) {
  auto pass = std::make_unique<BufferizePass>();
  pass->entryName = name.str();
  return pass;
}

} // namespace tencast::program
