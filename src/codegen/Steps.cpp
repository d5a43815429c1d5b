// Emits the steps of an entry point.
//
//     NAME_steps_N:   runs a few steps, or a few such functions, up to the first failure
//     NAME_loop_N:    runs a small loop, with all its steps and its tiny kernels inlined
#include "codegen/Steps.h"

#include "codegen/Callback.h"
#include "codegen/Checkpoints.h"
#include "codegen/Rings.h"
#include "graph/Control.h"
#include "graph/Windows.h"

#include "llvm/ADT/TypeSwitch.h"

namespace tencast::codegen {
namespace {

using arith::CmpIPredicate;

/// LLVM takes more than linear time over a long function, so the steps are spread over several.
constexpr size_t maxStepsPerFunction = 32;

/// Of a small loop and the loops in it. A turn takes from a nanosecond to about a millisecond.
constexpr int32_t turnsPerCheckpoint = 256;
/// An inlined step takes a few microseconds at most.
constexpr uint64_t maxStepsWithoutCheckpoint = 1 << 16;

/// A bound, whatever the data.
uint64_t countSteps(program::LoopOp loop) {
  uint64_t perTurn = 1;
  loop.getBody()->walk<mlir::WalkOrder::PreOrder>([&](Operation *op) {
    auto inner = dyn_cast<program::LoopOp>(op);
    perTurn =
        llvm::SaturatingAdd<uint64_t>(perTurn, inner ? countSteps(inner) : program::isStep(op));
    return inner ? mlir::WalkResult::skip() : mlir::WalkResult::advance();
  });
  int64_t turns = std::max<int64_t>(loop.getLimit()[0].getRange().max, 0);
  return llvm::SaturatingMultiply<uint64_t>(turns, perTurn);
}

class StepEmitter {
public:
  StepEmitter(program::EntryOp entry, Launcher &launcher, LLVM::GlobalOp ownPlan, Zeros &zeros)
      : entry(entry), launcher(launcher), ownPlan(ownPlan), zeros(zeros), slots(getDimSlots(entry)),
        checks(program::getChecks(entry)), hasPlan(usesPlan(entry)), builder(entry.getContext()),
        pointer(LLVM::LLVMPointerType::get(entry.getContext())) {
    for (auto activation : program::getAll<program::ActivationOp>(entry))
      activationSlots.try_emplace(activation, activationSlots.size());
    program::ComputedDims computed(entry);
    for (const Expr &dim : computed.getPlanned())
      roomSlots.try_emplace(dim.asAtom()->name, activationSlots.size() + roomSlots.size());
    // As `plan-memory` counts them.
    entry.getBody()->walk<mlir::WalkOrder::PreOrder>([&](Operation *op) {
      if (program::isStep(op))
        stepNumbers.try_emplace(op, stepNumbers.size());
    });
    for (auto [index, check] : llvm::enumerate(checks))
      if (check.op)
        firstChecks.try_emplace(check.op, index);
      else
        roomChecks[check.dim] = int64_t(index);
  }

  LLVM::LLVMFuncOp emit() {
    std::vector<Step> steps;
    for (auto require : entry.getOps<graph::RequireOp>())
      if (!program::isStep(require))
        steps.push_back(getStep(require));
    for (auto placeholder : entry.getOps<program::PlaceholderOp>())
      if (!placeholder->use_empty())
        steps.emplace_back([=, this](CallEmitter &e) { return checkPlaceholder(e, placeholder); });
    bool hasRings = entry->hasAttr(graph::ringsAttribute);
    if (hasRings)
      steps.emplace_back([this](CallEmitter &e) { return checkWindowStarts(e, entry); });
    llvm::append_range(steps, getSteps(*entry.getBody()));
    if (hasRings)
      steps.emplace_back([this](CallEmitter &e) { return advanceWindowStarts(e, entry); });
    steps.emplace_back([this](CallEmitter &e) { return reportShapes(e); });
    return emitFunction(steps);
  }

private:
  /// Gives a failure.
  using Step = std::function<Value(CallEmitter &)>;

  Step getStep(Operation *op) {
    return [this, op](CallEmitter &e) -> Value {
      return llvm::TypeSwitch<Operation *, Value>(op)
          .Case<graph::RequireOp, program::AssertOp, program::CallOp, program::CallbackOp,
                program::DimOp, program::IfOp, program::LengthOp, program::LoopOp, program::MoveOp,
                program::SeedOp>([&](auto step) { return this->emitStep(e, step); });
    };
  }

  std::vector<Step> getSteps(mlir::Block &block) {
    std::vector<Step> steps;
    for (Operation &op : block)
      if (program::isStep(&op))
        steps.push_back(getStep(&op));
    return steps;
  }

  static Value call(CallEmitter &e, LLVM::LLVMFuncOp function) {
    return e.op<LLVM::CallOp>(function, ValueRange{e.getArgument(0), e.getArgument(1)});
  }

  LLVM::LLVMFuncOp emitFunction(ArrayRef<Step> steps) {
    if (steps.size() > maxStepsPerFunction) {
      std::vector<Step> calls;
      for (size_t first = 0; first < steps.size(); first += maxStepsPerFunction)
        calls.emplace_back([part = emitFunction(steps.drop_front(first).take_front(
                                maxStepsPerFunction))](CallEmitter &e) { return call(e, part); });
      return emitFunction(calls);
    }
    return emitFunction("steps", [&](CallEmitter &e) { return emitInOrder(e, steps); });
  }

  LLVM::LLVMFuncOp emitFunction(StringRef kind, const Step &body) {
    auto function =
        declareFunction(entry, entry.getSymName() + "_" + kind + "_" + llvm::Twine(functionCount++),
                        builder.getI32Type(), {pointer, pointer});
    CallEmitter e(function, zeros);
    e.bindDims(slots, e.getArgument(1), /*fixed=*/false);
    LLVM::ReturnOp::create(e, body(e));
    return function;
  }

  static Value emitInOrder(CallEmitter &e, ArrayRef<Step> steps) {
    Value failure = e.int32(0);
    for (const Step &step : steps)
      failure = e.then(failure, [&] { return step(e); });
    return failure;
  }

  Value emitBlock(CallEmitter &e, mlir::Block &block) {
    return smallLoopRoots ? emitInOrder(e, getSteps(block))
                          : call(e, emitFunction(getSteps(block)));
  }

  /// Ends a turn. A launch has a checkpoint, which serves a loop that is sure to reach it.
  void emitCheckpoint(CallEmitter &e, program::LoopOp op) {
    if (!smallLoopRoots) {
      if (op.getBody()->getOps<program::CallOp>().empty())
        e.passCheckpoint();
      return;
    }
    if (countSteps(op) > maxStepsWithoutCheckpoint)
      smallLoopCheckpoints->countTurn(e);
  }

  Value loadFromPlan(CallEmitter &e, int64_t slot) {
    Value plan = e.getField(Field::Plan);
    if (ownPlan)
      plan = e.op<LLVM::SelectOp>(e.isNull(plan), e.op<LLVM::AddressOfOp>(ownPlan), plan);
    return e.load({plan, e.getI64Type()}, slot);
  }

  Value getPointer(CallEmitter &e, Value buffer) {
    Operation *op = buffer.getDefiningOp();
    if (Value known = smallLoopRoots ? smallLoopRoots->lookup(op) : nullptr)
      return known;
    if (auto placeholder = dyn_cast<program::PlaceholderOp>(op))
      return e.loadPointer(e.getField(Field::Placeholders), int64_t(placeholder.getIndex()));
    if (auto constant = dyn_cast<program::ConstantOp>(op))
      return e.getAddress({e.getField(Field::Constants), e.getI8Type()},
                          int64_t(constant.getOffset()));
    if (auto view = dyn_cast<program::ViewOp>(op))
      return e.getAddress(
          {getPointer(e, view.getBase()), view.getType().getTensor().getElementType()},
          view.getOffset()[0]);
    auto offset = int64_t(cast<program::ActivationOp>(op).getOffset().value_or(0));
    return e.op<LLVM::GEPOp>(
        pointer, e.getI8Type(), e.getField(Field::Activations),
        ValueRange(hasPlan ? loadFromPlan(e, activationSlots.at(op)) : e.materialize(offset)));
  }

  Buffer getScalar(CallEmitter &e, Value buffer) {
    return {getPointer(e, buffer), program::getBufferType(buffer).getTensor().getElementType()};
  }

  /// Gives the failure of the read, or else that of `use`.
  Value withScalar(CallEmitter &e, Value buffer, llvm::function_ref<Value(Value)> use) {
    Launcher::Read read = launcher.readScalar(e, getScalar(e, buffer));
    return e.then(read.failure, [&] { return use(read.value); });
  }

  Value getFailure(CallEmitter &e, int64_t check) {
    return e.int32(check << statusBits | checks[check].status);
  }

  Value failUnless(CallEmitter &e, Value holds, int64_t check) {
    return e.select(holds, e.int32(0), getFailure(e, check));
  }

  /// An array that may hold any elements must not be null, or misaligned.
  Value checkPlaceholder(CallEmitter &e, program::PlaceholderOp placeholder) {
    Expr count = placeholder.getType().getTensor().getElementCount();
    bool isComputed = false;
    graph::forEachDim(count, [&](const Atom &dim) { isComputed |= roomSlots.contains(dim.name); });
    Value address = getPointer(e, placeholder);
    Value isBad = e.isNull(address);
    if (int64_t alignment = launcher.getPlaceholderAlignment(); alignment > 1)
      isBad = e.op<arith::OrIOp>(isBad, e.isMisaligned(address, alignment));
    isBad = e.op<arith::AndIOp>(e.holds((isComputed ? 1 : count) > 0), isBad);
    return e.select(isBad, e.int32(TENCAST_BAD_CALL), e.int32(0));
  }

  Value reportShapes(CallEmitter &e) {
    Buffer shapes{e.getField(Field::OutputShapes), e.getI64Type()};
    e.when(e.negate(e.isNull(shapes.pointer)), [&] {
      int64_t slot = 0;
      for (auto placeholder : entry.getOps<program::PlaceholderOp>())
        if (placeholder.getOutput())
          for (const Expr &extent : placeholder.getType().getTensor().getShape())
            e.store(e.materialize(extent), shapes, slot++);
    });
    return e.int32(0);
  }

  /// Calls the function that a session puts at the end of its plan. That may move every activation,
  /// so a small loop, which holds their addresses, cannot ask.
  void askForRoom(CallEmitter &e, Operation *step, int64_t slot, Value value) {
    Buffer plan{e.getField(Field::Plan), e.getI64Type()};
    auto loadAddress = [&](int64_t index) {
      int64_t end = int64_t(activationSlots.size()) + roomSlots.size();
      return e.op<LLVM::IntToPtrOp>(pointer, e.load(plan, end + index));
    };
    e.when(e.negate(e.isNull(plan.pointer)), [&] {
      e.callPointer({loadAddress(0), loadAddress(1), e.getArgument(0),
                     e.materialize(slot - int64_t(activationSlots.size())), value,
                     e.materialize(stepNumbers.at(step))});
    });
  }

  /// Fails if the memory has no room for this value of the dimension, and can be given none.
  Value checkRoom(CallEmitter &e, Operation *step, const Expr &symbol, Value value) {
    const Atom &dim = *symbol.asAtom();
    auto slot = roomSlots.find(dim.name);
    auto testFit = [&] {
      return e.compare(CmpIPredicate::sle, value,
                       slot == roomSlots.end() ? e.materialize(dim.range.max)
                                               : loadFromPlan(e, slot->second));
    };
    if (slot != roomSlots.end() && !smallLoopRoots)
      e.when(e.negate(testFit()), [&] { askForRoom(e, step, slot->second, value); });
    Value fits = testFit();
    e.when(e.negate(fits), [&] {
      Buffer needed{e.getField(Field::NeededSize), e.getI64Type()};
      e.when(e.negate(e.isNull(needed.pointer)), [&] { e.store(value, needed, 0); });
    });
    return failUnless(e, fits, roomChecks.at(dim.name));
  }

  void storeDim(CallEmitter &e, const Expr &dim, Value value) {
    e.store(value, {e.getArgument(1), e.getI64Type()}, slots.at(dim.asAtom()->name));
  }

  Value define(CallEmitter &e, Operation *step, const Expr &dim, Value value) {
    storeDim(e, dim, value);
    return checkRoom(e, step, dim, value);
  }

  Value emitStep(CallEmitter &e, graph::RequireOp op) {
    Value failure = e.int32(0);
    int64_t check = firstChecks.at(op);
    for (const Expr &condition : op.getConditions())
      failure = e.then(failure, [&] { return failUnless(e, e.holds(condition >= 0), check++); });
    return failure;
  }

  Value emitStep(CallEmitter &e, program::AssertOp op) {
    Value failure = getFailure(e, firstChecks.at(op));
    if (!op.getChoice())
      return launcher.check(e, getScalar(e, op.getCondition()), failure);
    auto chooseMessage = [&](Value choice) -> Value {
      Value place = e.op<arith::MinUIOp>(choice, e.int32(std::ssize(op.getOthersAttr())));
      return e.op<arith::AddIOp>(failure, e.op<arith::ShLIOp>(place, e.int32(statusBits)));
    };
    return withScalar(e, op.getCondition(), [&](Value holds) {
      return e.when(e.negate(holds), e.int32(0),
                    [&] { return Values{withScalar(e, op.getChoice(), chooseMessage)}; })[0];
    });
  }

  Value emitStep(CallEmitter &e, program::CallbackOp op) {
    SmallVector<CallbackArray> arrays;
    for (Value buffer : op.getOperands()) {
      Value root = smallLoopRoots ? smallLoopRoots->lookup(program::getRoot(buffer)) : nullptr;
      arrays.push_back({getPointer(e, buffer),
                        program::getBufferType(buffer).getTensor().getByteSize(),
                        /*isLocal=*/root && root.getDefiningOp<LLVM::AllocaOp>()});
    }
    return emitCallback(e, int32_t(op.getIndex()), arrays, op.getInputs().size(),
                        getFailure(e, firstChecks.at(op)));
  }

  Value emitStep(CallEmitter &e, program::CallOp op) {
    auto locate = [&](Value buffer) { return getPointer(e, buffer); };
    return launcher.launch(e, op, locate, smallLoopRoots.has_value());
  }

  Value emitStep(CallEmitter &e, program::DimOp op) {
    const Expr &dim = op.getDims()[0];
    return withScalar(e, op.getValue(), [&](Value value) {
      if (op.getClamped()) {
        value = e.op<arith::MinSIOp>(value, e.materialize(dim.getRange().max));
        storeDim(e, dim, e.op<arith::MaxSIOp>(value, e.materialize(dim.getRange().min)));
        return e.int32(0);
      }
      Value isValid = e.compare(CmpIPredicate::sge, value, e.materialize(dim.getRange().min));
      return e.then(failUnless(e, isValid, firstChecks.at(op)),
                    [&] { return define(e, op, dim, value); });
    });
  }

  Value emitStep(CallEmitter &e, program::SeedOp op) {
    Value seed = e.load({e.getFieldAddress(e.getArgument(0), Field::Seed), e.getI64Type()}, 0);
    return launcher.writeScalar(e, seed, getScalar(e, op.getTarget()));
  }

  Value emitStep(CallEmitter &e, program::LengthOp op) {
    Buffer lengths{e.getField(Field::Lengths), e.getI64Type()};
    Values length = e.when(e.negate(e.isNull(lengths.pointer)), e.materialize(op.getExtent()[0]),
                           [&] { return Values{e.load(lengths, int64_t(op.getIndex()))}; });
    return launcher.writeScalar(e, length[0], getScalar(e, op.getTarget()));
  }

  /// The sources are laid out by the old dimensions, so those change last.
  Value emitStep(CallEmitter &e, program::MoveOp op) {
    auto getType = [](Value buffer) { return program::getBufferType(buffer).getTensor(); };
    SmallVector<std::pair<Expr, Value>> changes;
    for (auto [source, target] : llvm::zip_equal(op.getSources(), op.getTargets()))
      for (auto [from, to] : llvm::zip(getType(source).getShape(), getType(target).getShape()))
        if (llvm::is_contained(op.getDims(), to))
          changes.emplace_back(to, e.materialize(from));
    Value failure = e.int32(0);
    for (const auto &[dim, value] : changes)
      failure = e.then(failure, [&] { return checkRoom(e, op, dim, value); });
    for (auto [source, target] : llvm::zip_equal(op.getSources(), op.getTargets()))
      failure = e.then(failure, [&] {
        return launcher.copy(e, getPointer(e, target), getPointer(e, source),
                             e.materialize(getType(source).getByteSize()));
      });
    return e.then(failure, [&] {
      for (const auto &[dim, value] : changes)
        storeDim(e, dim, value);
      return e.int32(0);
    });
  }

  Value emitStep(CallEmitter &e, program::IfOp op) {
    auto runSide = [&](mlir::Region &side, Value isTaken, Value otherwise) {
      return e.when(isTaken, otherwise, [&] { return Values{emitBlock(e, side.front())}; })[0];
    };
    return withScalar(e, op.getCondition(), [&](Value condition) {
      Value failure = runSide(op.getThenRegion(), condition, e.int32(0));
      return runSide(op.getElseRegion(), e.negate(condition), failure);
    });
  }

  Value emitStep(CallEmitter &e, program::LoopOp op) {
    const SmallLoop *small = launcher.findSmallLoop(op);
    if (!small)
      return emitLoop(e, op);
    LLVM::LLVMFuncOp function =
        emitFunction("loop", [&](CallEmitter &inner) { return emitSmallLoop(inner, op, *small); });
    // No store to a buffer then stands between the counter and those who load it.
    function.setArgAttr(1, LLVM::LLVMDialect::getNoAliasAttrName(), builder.getUnitAttr());
    return call(e, function);
  }

  /// A local buffer that outlives the loop is copied to the stack before it, and back after it.
  Value emitSmallLoop(CallEmitter &e, program::LoopOp op, const SmallLoop &small) {
    struct Copy {
      Value home, local, bytes;
    };
    SmallVector<Copy> copies;
    llvm::DenseMap<Operation *, Value> roots;
    for (Operation *root : small.roots) {
      Value home = roots[root] = getPointer(e, root->getResult(0));
      if (!small.locals.contains(root))
        continue;
      Expr bytes = program::getBufferType(root->getResult(0)).getTensor().getByteSize();
      roots[root] = e.allocate(e.getI8Type(), bytes.getConstantTerm()).pointer;
      if (!op->isAncestor(root))
        copies.push_back({home, roots[root], e.materialize(bytes)});
    }
    for (const Copy &copy : copies)
      launcher.copy(e, copy.local, copy.home, copy.bytes);
    smallLoopRoots = std::move(roots);
    smallLoopCheckpoints.emplace(e, e.getArgument(0), turnsPerCheckpoint);
    Value failure = emitLoop(e, op);
    smallLoopRoots.reset();
    for (const Copy &copy : copies)
      launcher.copy(e, copy.home, copy.local, copy.bytes);
    return failure;
  }

  Value emitLoop(CallEmitter &e, program::LoopOp op) {
    Value limit = e.materialize(op.getLimit()[0]);
    Value one = e.materialize(1);
    for (const Expr &count : op.getCount())
      storeDim(e, count, e.materialize(0));
    // The state is the counter, a failure, and the loop's own condition.
    auto makeState = [&](Value counter, Value failure) {
      if (!op.getCondition())
        return Values{counter, failure, e.getTrue()};
      Launcher::Read read = launcher.readScalar(e, getScalar(e, op.getCondition()));
      return Values{counter, e.select(e.isSuccess(failure), read.failure, failure), read.value};
    };
    auto goesOn = [&](ValueRange state) {
      Value more = e.op<arith::AndIOp>(e.compare(CmpIPredicate::slt, state[0], limit),
                                       e.isSuccess(state[1]));
      return e.op<arith::AndIOp>(more, state[2]);
    };
    return e.loopWhile(makeState(e.materialize(0), e.int32(0)), goesOn, [&](ValueRange state) {
      Value next = e.op<arith::AddIOp>(state[0], one);
      Value failure = define(e, op, op.getCounter()[0], state[0]);
      for (const Expr &count : op.getCount())
        failure = e.then(failure, [&] { return define(e, op, count, next); });
      failure = e.then(failure, [&] { return emitBlock(e, *op.getBody()); });
      emitCheckpoint(e, op);
      return makeState(next, failure);
    })[1];
  }

  program::EntryOp entry;
  Launcher &launcher;
  LLVM::GlobalOp ownPlan;
  Zeros &zeros;
  DimValues slots;
  std::vector<program::Check> checks;
  bool hasPlan;
  mlir::Builder builder;
  Type pointer;
  llvm::DenseMap<Operation *, int64_t> activationSlots; ///< In the plan.
  DimValues roomSlots;                                  ///< In the plan.
  llvm::DenseMap<Operation *, int64_t> stepNumbers;
  llvm::DenseMap<Operation *, int64_t> firstChecks;
  DimValues roomChecks;
  /// While a small loop is emitted: where the memory of its buffers starts.
  std::optional<llvm::DenseMap<Operation *, Value>> smallLoopRoots;
  std::optional<Checkpoints> smallLoopCheckpoints;
  int64_t functionCount = 0;
};

} // namespace

DimValues getDimSlots(program::EntryOp entry) {
  DimValues slots;
  program::ComputedDims computed(entry);
  for (ArrayRef<Expr> dims : {entry.getDims(), ArrayRef<Expr>(computed.all)})
    for (const Expr &dim : dims)
      slots.try_emplace(dim.asAtom()->name, slots.size());
  return slots;
}

bool usesPlan(program::EntryOp entry) {
  return program::ComputedDims(entry).plannedCount > 0 ||
         (!entry.getDims().empty() && !program::getAll<program::ActivationOp>(entry).empty());
}

LLVM::LLVMFuncOp emitSteps(program::EntryOp entry, Launcher &launcher, LLVM::GlobalOp ownPlan,
                           Zeros &zeros) {
  return StepEmitter(entry, launcher, ownPlan, zeros).emit();
}

} // namespace tencast::codegen
