// The pass `emit-kernels`: picks each kernel's emitter.
#include "codegen/EmitKernels.h"

#include "codegen/Entry.h"
#include "codegen/Kernel.h"
#include "codegen/Steps.h"
#include "graph/Contraction.h"
#include "graph/Pass.h"
#include "support/Interruption.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace tencast::codegen {
namespace {

/// Binds the function's arguments: the buffers, the dimensions, the call and the task.
void loadArguments(Emitter &e, program::KernelOp op, const DimValues &slots, Kernel &kernel) {
  int32_t slot = 0;
  auto loadNextPointer = [&] {
    Type pointer = e.getPointerType();
    return e.op<LLVM::LoadOp>(pointer, e.op<LLVM::GEPOp>(pointer, pointer, e.getArgument(0),
                                                         ArrayRef<LLVM::GEPArg>{slot++}));
  };
  for (Value tensor :
       llvm::concat<Value>(ValueRange(kernel.body.getArguments()), kernel.getResults())) {
    auto type = cast<program::BufferType>(cast<mlir::TypeAttr>(op.getBuffers()[slot]).getValue());

    kernel.buffers[tensor] = {loadNextPointer(), type.getTensor().getElementType(),
                              Exprs(type.getStrides()),
                              program::isDense(type) ? type.getTensor().getElementCount() : 0};
  }
  e.bindDims(slots, loadNextPointer(), /*fixed=*/true);
  kernel.call = loadNextPointer();
  kernel.task = e.op<arith::ExtUIOp>(e.getI64Type(), e.getArgument(1));
}

Expr emitTask(Emitter &e, const Kernel &kernel) {
  if (auto transform = dyn_cast<graph::WinogradInputOp>(kernel.body.front()))
    return emitWinogradInput(e, kernel, transform);
  if (auto transform = dyn_cast<graph::WinogradOutputOp>(kernel.body.front()))
    return emitWinogradOutput(e, kernel, transform);
  if (auto attends = kernel.body.getOps<graph::AttendOp>(); !attends.empty())
    return emitAttention(e, kernel, *attends.begin());
  for (Operation &op : kernel.body) {
    if (graph::isContraction(&op))
      return graph::Contraction(&op).isDepthwise ? emitDepthwiseConv(e, kernel, &op)
                                                 : emitTiles(e, kernel, &op);
    if (auto scan = dyn_cast<graph::ScanOp>(op))
      return emitScan(e, kernel, scan);
    if (auto scatter = dyn_cast<graph::ScatterOp>(op))
      return emitScatter(e, kernel, scatter);
    if (auto sort = dyn_cast<graph::SortOp>(op))
      return emitSort(e, kernel, sort);
    if (auto lookup = dyn_cast<graph::LookupOp>(op))
      return emitLookup(e, kernel, lookup);
  }
  return emitLoops(e, kernel);
}

class EmitKernelsPass : public graph::TargetedPass<EmitKernelsPass, mlir::ModuleOp> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(EmitKernelsPass)
  static constexpr llvm::StringLiteral name = "emit-kernels";
  static constexpr llvm::StringLiteral summary = "Emit a program's kernels and entry point";

  EmitKernelsPass() = default;
  EmitKernelsPass(const EmitKernelsPass &other) : TargetedPass(other) {}

  Option<bool> announcesCalls{*this, "announce-calls",
                              llvm::cl::desc("Show every call to the thread hook")};

  void getDependentDialects(mlir::DialectRegistry &registry) const override {
    registry.insert<LLVM::LLVMDialect, mlir::scf::SCFDialect, mlir::vector::VectorDialect>();
  }

  void runOnOperation() override {
    mlir::ModuleOp module = getOperation();
    std::optional<Target> target = getTarget();
    auto entries = module.getOps<program::EntryOp>();
    if (!target || entries.empty())
      return;
    program::EntryOp entry = *entries.begin();
    schedule::Estimator likely(program::getLikelySizes(entry));
    DimValues slots = getDimSlots(entry);
    Zeros zeros(module);
    SmallLoops small = SmallLoops::find(entry);
    llvm::StringMap<EmittedKernel> kernels;
    for (auto op : llvm::make_early_inc_range(module.getOps<program::KernelOp>())) {
      if (isInterrupted())
        return signalPassFailure();
      Type int32 = mlir::IntegerType::get(&getContext(), 32);
      auto function = declareFunction(op, op.getSymName(), nullptr,
                                      {LLVM::LLVMPointerType::get(&getContext()), int32, int32});
      Emitter e(function, zeros);
      Kernel kernel{*op.getBody(), *target, likely, small.inlined.contains(op.getSymName())};
      loadArguments(e, op, slots, kernel);
      kernels[op.getSymName()] = {function, emitTask(e, kernel)};
      LLVM::ReturnOp::create(e, ValueRange());
      op.erase();
    }
    // A tool watches the same kernels, each in a call of its own.
    if (announcesCalls)
      small = SmallLoops();
    emitEntry(entry, {std::move(kernels), announcesCalls, std::move(small)}, zeros);
    entry.erase();
  }
};

} // namespace

std::unique_ptr<mlir::Pass> createEmitKernelsPass(const Target &target, bool announcesCalls) {
  std::unique_ptr<EmitKernelsPass> pass = EmitKernelsPass::create(target);
  pass->announcesCalls = announcesCalls;
  return pass;
}

} // namespace tencast::codegen
