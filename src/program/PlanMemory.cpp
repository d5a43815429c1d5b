// The pass `plan-memory`.
#include "graph/Action.h"
#include "graph/Pass.h"
#include "graph/Updates.h"
#include "memory/Lending.h"
#include "program/Passes.h"
#include "program/Views.h"

#include "tencast.h"

#include "llvm/ADT/MapVector.h"

namespace tencast::program {
namespace {

/// No machine has this much memory, and sums of such sizes cannot overflow.
constexpr int64_t maxActivationBytes = int64_t(1) << 44;

/// About 50 ms. Models are far easier than the problems that need more.
constexpr int64_t searchBudget = 20'000'000;

using Requests = llvm::MapVector<ActivationOp, memory::Request>;

/// A scratch is an activation that only its call uses.
void addScratch(EntryOp entry) {
  mlir::SymbolTable kernels(entry->getParentOp());
  for (CallOp call : getAll<CallOp>(entry)) {
    auto kernel = kernels.lookup<KernelOp>(call.getKernel());
    int64_t stride = kernel.getScratchStride();
    if (stride == 0 || call.getScratch())
      continue;
    mlir::ImplicitLocOpBuilder builder(call.getLoc(), call);
    int64_t count = kernel.getScratchOwners() + int64_t(kernel.getMaxTasks().value_or(0));
    auto rows = graph::TensorType::get({count, stride}, builder.getI8Type());
    call.getScratchMutable().assign(
        ActivationOp::create(builder, BufferType::get(rows), nullptr, nullptr));
  }
}

/// Numbers the steps as they stand in the text, so the two sides of a branch share memory.
class Lifetimes {
public:
  explicit Lifetimes(EntryOp entry) { visit(*entry.getBody()); }

  Requests requests;
  /// For each output that can lend: the first step that uses it, or the loop around that.
  llvm::MapVector<Operation *, int64_t> firstUses;

private:
  void visit(mlir::Block &block) {
    for (Operation &op : block) {
      if (auto activation = dyn_cast<ActivationOp>(op)) {
        int64_t size = activation.getType().getTensor().getByteSize().getRange().max;
        requests[activation] = {step, step + 1, std::max<int64_t>(size, 0)};
        unused.insert(activation);
      }
      if (!isStep(&op))
        continue;
      int64_t first = step++;
      extend(&op, first);
      for (mlir::Region &region : op.getRegions())
        visit(region.front());
      // What a loop uses from outside, its next iteration needs again.
      if (isa<LoopOp>(op))
        op.walk([&](Operation *nested) { extend(nested, first, &op); });
    }
  }

  /// Keeps the op's buffers from `first` until now, but for those that are made inside `loop`.
  void extend(Operation *op, int64_t first, Operation *loop = nullptr) {
    for (Value buffer : op->getOperands()) {
      if (canLend(getRoot(buffer))) {
        int64_t &earliest = firstUses.try_emplace(getRoot(buffer), first).first->second;
        earliest = std::min(earliest, first);
      }
      auto activation = dyn_cast<ActivationOp>(getRoot(buffer));
      if (!activation || (loop && loop->isAncestor(activation)))
        continue;
      memory::Request &request = requests[activation];
      request.lower = unused.erase(activation) ? first : std::min(request.lower, first);
      request.upper = step;
    }
  }

  llvm::DenseSet<Operation *> unused; ///< So far.
  int64_t step = 0;
};

/// Of the elements of a buffer and of its views.
int64_t getWidestElement(Value buffer) {
  int64_t widest = graph::getByteWidth(getBufferType(buffer).getTensor().getElementType());
  for (Operation *user : buffer.getUsers())
    if (isa<ViewOp>(user))
      widest = std::max(widest, getWidestElement(user->getResult(0)));
  return widest;
}

/// Makes activations views of the outputs that are written only after their last use.
void borrowOutputs(EntryOp entry) {
  Lifetimes lifetimes(entry);
  if (lifetimes.firstUses.empty() ||
      llvm::any_of(llvm::make_second_range(lifetimes.requests), [](const memory::Request &request) {
        return request.size > maxActivationBytes;
      }))
    return;
  SmallVector<memory::Lender> lenders;
  for (auto [output, first] : lifetimes.firstUses)
    lenders.push_back({first, getBytes(output->getResult(0)).getConstantTerm()});
  auto activations = llvm::to_vector(llvm::make_first_range(lifetimes.requests));
  auto getOutput = [&](size_t lender) {
    return lifetimes.firstUses.begin()[lender].first->getResult(0);
  };
  // An output is aligned only for its own elements. A small loop keeps tiny buffers itself.
  auto mayLend = [&](size_t request, size_t lender) {
    ActivationOp activation = activations[request];
    return !graph::fitsInRegisters(activation.getType().getTensor()) &&
           getWidestElement(activation) <=
               graph::getByteWidth(getBufferType(getOutput(lender)).getTensor().getElementType());
  };
  std::vector<std::optional<memory::Loan>> loans =
      memory::borrow(llvm::to_vector(llvm::make_second_range(lifetimes.requests)), lenders,
                     TENCAST_ALIGNMENT, mayLend);
  for (auto [activation, loan] : llvm::zip_equal(activations, loans)) {
    if (!loan || !rewrite(activation, "borrow-output"))
      continue;
    mlir::OpBuilder builder(activation);
    Expr offset =
        loan->offset / graph::getByteWidth(activation.getType().getTensor().getElementType());
    activation->replaceAllUsesWith(ViewOp::create(builder, activation.getLoc(),
                                                  activation.getType(), getOutput(loan->lender),
                                                  ArrayRef(offset)));
    activation.erase();
  }
}

class PlanMemoryPass : public graph::Pass<PlanMemoryPass, EntryOp> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(PlanMemoryPass)
  static constexpr llvm::StringLiteral name = "plan-memory";
  static constexpr llvm::StringLiteral summary = "Place the activations, reusing memory";

  PlanMemoryPass() = default;
  PlanMemoryPass(const PlanMemoryPass &other) : Pass(other) {}

  Option<bool> reuse{*this, "reuse", llvm::cl::desc("Let activations share memory"),
                     llvm::cl::init(true)};

  void runOnOperation() override {
    EntryOp entry = getOperation();
    // Once, and before there is any scratch, which must be aligned to more than its elements.
    auto isPlanned = [](ActivationOp activation) { return activation.getLive().has_value(); };
    if (reuse && llvm::none_of(getAll<ActivationOp>(entry), isPlanned))
      borrowOutputs(entry);
    addScratch(entry);
    Requests requests = Lifetimes(entry).requests;
    int64_t end = 0;
    for (auto &[activation, request] : requests)
      end = std::max(end, request.upper);
    for (auto &[activation, request] : requests) {
      if (!reuse)
        request = {0, end, request.size};
      activation.setLive(ArrayRef{request.lower, request.upper});
    }

    ComputedDims computed(entry);
    auto isUnbounded = [](const Expr &dim) { return dim.getRange().max >= Expr::unboundedDim; };
    if (llvm::any_of(entry.getDims(), isUnbounded) ||
        llvm::any_of(computed.getPlanned(), isUnbounded))
      return;
    auto isTooLarge = [](const auto &request) { return request.second.size > maxActivationBytes; };
    auto *large = llvm::find_if(requests, isTooLarge);
    if (large == requests.end())
      fails(place(entry, requests));
    else if (computed.plannedCount == 0) // Or else the sizes may stay far below their bounds.
      fails(makeError("a tensor of the shape [{0}] is too large for any memory",
                      llvm::iterator_range(large->first.getType().getTensor().getShape())));
  }

private:
  static Error place(EntryOp entry, Requests &requests) {
    auto list = llvm::to_vector(llvm::make_second_range(requests));
    memory::Plan plan = memory::plan(list, TENCAST_ALIGNMENT, searchBudget);
    TENCAST_CHECK(withContext(internalError, memory::verify(list, plan, TENCAST_ALIGNMENT)));
    for (auto [request, offset] : llvm::zip_equal(requests, plan.offsets)) {
      request.first.setOffset(offset);
      note({request.first}, "{0} bytes at {1}, live from step {2} to {3}", request.second.size,
           offset, request.second.lower, request.second.upper - 1);
    }
    entry.setActivationsSize(plan.size);
    entry.setActivationsBound(plan.lowerBound);
    return Error::success();
  }
};

} // namespace

std::unique_ptr<mlir::Pass> createPlanMemoryPass(bool reuse) {
  auto pass = std::make_unique<PlanMemoryPass>();
  pass->reuse = reuse;
  return pass;
}

} // namespace tencast::program
