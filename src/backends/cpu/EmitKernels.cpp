// The pass `emit-kernels`.
#include "backends/cpu/CpuLauncher.h"
#include "backends/cpu/ProgramPasses.h"
#include "backends/cpu/kernels/Emitters.h"
#include "backends/cpu/schedule/Loops.h"
#include "codegen/Steps.h"
#include "support/Interruption.h"
#include "llvm/TargetedPass.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace tencast::cpu {
namespace {

/// A schedule may be another CPU's: that of a dump, or in the weights' program the model's. Only
/// the instruction that it names then stands in the way.
void dropMissingInstruction(Operation *op, const Machine &machine) {
  if (auto loops = getSchedule<LoopSchedule>(op);
      !loops.permute.empty() && !getPermute(loops.permute)->isOn(machine)) {
    loops.permute.clear();
    setSchedule(op, loops);
  }
  auto drop = [&]<typename Schedule>(std::string Schedule::*field) {
    auto tiling = getSchedule<Schedule>(op);
    std::string &name = tiling.*field;
    if (name.empty() || llvm::is_contained(machine.instructions, getInstruction(name)))
      return;
    name.clear();
    setSchedule(op, tiling);
  };
  drop(&TileSchedule::instruction);
  drop(&TileSchedule::digitsInstruction);
  drop(&DepthwiseSchedule::instruction);
  drop(&IntegerWinogradSchedule::instruction);
  drop(&Im2colSchedule::instruction);
}

/// A kernel would otherwise write over the pointers that follow its buffers'.
Error checkScratch(program::EntryOp entry) {
  mlir::SymbolTable kernels(entry->getParentOp());
  for (auto call : program::getAll<program::CallOp>(entry))
    if (kernels.lookup<program::KernelOp>(call.getKernel()).getScratch().has_value() !=
        bool(call.getScratch()))
      return makeError("a call of '{0}' does not have the scratch that the kernel declares; run "
                       "plan-memory first",
                       call.getKernel());
  return Error::success();
}

class EmitKernelsPass : public native::TargetedPass<EmitKernelsPass, mlir::ModuleOp> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(EmitKernelsPass)
  static constexpr llvm::StringLiteral name = "emit-kernels";
  static constexpr llvm::StringLiteral summary = "Emit a program's kernels and entry point";

  EmitKernelsPass() = default;
  EmitKernelsPass(const EmitKernelsPass &other) : TargetedPass(other) {}

  Option<bool> announcesCalls{*this, "announce-calls",
                              llvm::cl::desc("Show every call to the thread hook")};

  void getDependentDialects(mlir::DialectRegistry &registry) const override {
    registry.insert<mlir::LLVM::LLVMDialect, mlir::scf::SCFDialect, mlir::vector::VectorDialect>();
  }

  void runOnOperation() override {
    std::optional<Target> target = getTarget();
    auto entries = getOperation().getOps<program::EntryOp>();
    if (target && !entries.empty())
      fails(emit(*entries.begin(), Machine(*target)));
  }

private:
  Error emit(program::EntryOp entry, const Machine &machine) {
    TENCAST_CHECK(checkScratch(entry));
    DimValues slots = codegen::getDimSlots(entry);
    codegen::Zeros zeros(getOperation());
    SmallLoops small = SmallLoops::find(entry);
    llvm::StringMap<EmittedKernel> kernels;
    for (auto op : llvm::make_early_inc_range(getOperation().getOps<program::KernelOp>())) {
      TENCAST_CHECK(checkInterruption());
      TENCAST_TRY(EmitterChoice choice, chooseEmitter(op));
      op.walk([&](Operation *nested) { dropMissingInstruction(nested, machine); });
      mlir::LLVM::LLVMFuncOp function = declareTask(op);
      Emitter e(function, zeros);
      if (llvm::Triple(machine.triple).isArch32Bit())
        e.preferNarrowIndices();
      if (machine.isSmall())
        e.avoidFloatDivision();
      Kernel kernel(op);
      kernel.isInlined = small.inlined.contains(op.getSymName());
      loadArguments(e, slots, kernel);
      kernels[op.getSymName()] = {function, choice.emitter->emit(e, kernel, choice.op)};
      mlir::LLVM::ReturnOp::create(e, ValueRange());
      op.erase();
    }
    // A tool watches the same kernels, each in a call of its own.
    CpuLauncher launcher(entry, std::move(kernels),
                         announcesCalls ? SmallLoops() : std::move(small), announcesCalls, zeros);
    emitEntry(entry, launcher, zeros);
    entry.erase();
    return Error::success();
  }
};

} // namespace

std::unique_ptr<mlir::Pass> createEmitKernelsPass(const Target &target, bool announcesCalls) {
  std::unique_ptr<EmitKernelsPass> pass = EmitKernelsPass::create(target);
  pass->announcesCalls = announcesCalls;
  return pass;
}

} // namespace tencast::cpu
