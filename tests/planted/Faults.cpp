// Faults for the debugging tools to find. TENCAST_FAULT names one, and TENCAST_FAULT_NODE keeps it
// to the ops of one source node.
#include "Variables.h"
#include "backends/cpu/kernels/Emitters.h"
#include "backends/cpu/schedule/Tiling.h"
#include "debug/Text.h"
#include "graph/Contraction.h"
#include "graph/Maps.h"
#include "memory/Planner.h"
#include "passes/Kernels.h"
#include "llvm/Flatten.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/Verifier.h"

#include <unistd.h>

#undef NDEBUG
#include <cassert>

/// Declares `realNAME`, the product's function, and `wrapNAME`, which its callers get instead.
#define TENCAST_WRAP(name, function, symbol)                                                       \
  decltype(function) real##name asm("__real_" symbol);                                             \
  decltype(function) wrap##name asm("__wrap_" symbol)

namespace tencast::planted {

// clang-format off: CMakeLists.txt reads each symbol, which must stay in one piece.
TENCAST_WRAP(MakeKernel, passes::makeKernel,
             "_ZN7tencast6passes10makeKernelEN4llvm8ArrayRefIPN4mlir9OperationEEEb");
TENCAST_WRAP(ChooseTiles, cpu::chooseTiles,
             "_ZN7tencast3cpu11chooseTilesEPN4mlir9OperationERKNS0_9RhsFormatERKNS0_7MachineERKNS_13SizeEstimatorEl");
TENCAST_WRAP(InlineRead, graph::inlineRead, "_ZN7tencast5graph10inlineReadENS0_6ReadOpE");
TENCAST_WRAP(EmitTiles, cpu::emitTiles,
             "_ZN7tencast3cpu9emitTilesERNS_7codegen7EmitterERKNS1_6KernelEPN4mlir9OperationE");
TENCAST_WRAP(Verify, memory::verify,
             "_ZN7tencast6memory6verifyEN4llvm8ArrayRefINS0_7RequestEEERKNS0_4PlanEl");
TENCAST_WRAP(VerifyModule, llvm::verifyModule,
             "_ZN4llvm12verifyModuleERKNS_6ModuleEPNS_11raw_ostreamEPb");
TENCAST_WRAP(FlattenCallers, native::flattenCallers,
             "_ZN7tencast6native14flattenCallersERN4llvm6ModuleERNS1_11PassBuilderERNS1_15AnalysisManagerINS1_8FunctionEJEEE");
// clang-format on

namespace {

constexpr llvm::StringLiteral wrongMark = "planted.wrong";

/// TENCAST_FAULT may name several, with commas between them.
bool isPlanted(StringRef fault) {
  const char *chosen = std::getenv("TENCAST_FAULT");
  return chosen && llvm::is_contained(llvm::split(chosen, ','), fault);
}

bool isPlanted(StringRef fault, Operation *op) {
  const char *node = std::getenv("TENCAST_FAULT_NODE");
  return isPlanted(fault) && (!node || llvm::is_contained(debug::getHeldNodes(op), node));
}

[[gnu::noinline]] void crash() {
  volatile int *volatile nowhere = nullptr;
  *nowhere = 0;
}

void subtractInsteadOfAdding(graph::MapOp map) {
  for (auto sum : llvm::make_early_inc_range(map.getOps<arith::AddFOp>())) {
    mlir::OpBuilder builder(sum);
    graph::replace(
        sum, arith::SubFOp::create(builder, sum.getLoc(), sum.getLhs(), sum.getRhs()).getResult());
  }
}

} // namespace

/// Each of these needs a product with an epilogue.
graph::KernelOp wrapMakeKernel(ArrayRef<Operation *> ops, bool isConstant) {
  bool hasEpilogue = llvm::any_of(ops, graph::isContraction) && isa<graph::MapOp>(ops.back());
  graph::KernelOp kernel = realMakeKernel(ops, isConstant);
  if (hasEpilogue && isPlanted("crash", kernel))
    crash();
  while (hasEpilogue && isPlanted("hang", kernel))
    pause();
  if (hasEpilogue && isPlanted("invalid-ir", kernel))
    kernel.getBody()->getTerminator()->setOperands({});
  // The mark keeps the kernel apart from equal ones of other nodes.
  if (hasEpilogue && isPlanted("wrong-kernel", kernel))
    ops.back()->setAttr(wrongMark, mlir::UnitAttr::get(kernel.getContext()));
  return kernel;
}

cpu::TileSchedule wrapChooseTiles(Operation *op, const cpu::RhsFormat &rhs,
                                  const cpu::Machine &machine, const SizeEstimator &likely,
                                  int64_t tileVectors) {
  cpu::TileSchedule tiling = realChooseTiles(op, rhs, machine, likely, tileVectors);
  if (isPlanted("assertion", op))
    assert(tiling.tileRows == 1 && "a tile has one row");
  return tiling;
}

void wrapInlineRead(graph::ReadOp read) {
  if (auto producer = read.getTensor().getDefiningOp<graph::MapOp>();
      isPlanted("wrong-rewrite", producer))
    subtractInsteadOfAdding(producer);
  realInlineRead(read);
}

Expr wrapEmitTiles(codegen::Emitter &e, const codegen::Kernel &kernel, Operation *contraction) {
  if (isPlanted("variables"))
    showVariables(contraction);
  for (auto map : kernel.body.getOps<graph::MapOp>())
    if (map->hasAttr(wrongMark))
      subtractInsteadOfAdding(map);
  return realEmitTiles(e, kernel, contraction);
}

Error wrapVerify(ArrayRef<memory::Request> requests, const memory::Plan &plan, int64_t alignment) {
  bool reusesMemory = llvm::any_of(requests, [](memory::Request one) { return one.lower > 0; });
  if (!isPlanted("overlap") || !reusesMemory)
    return realVerify(requests, plan, alignment);
  std::ranges::fill(const_cast<memory::Plan &>(plan).offsets, 0);
  return Error::success();
}

bool wrapVerifyModule(const llvm::Module &module, llvm::raw_ostream *stream, bool *isBroken) {
  auto isProduct = [](const llvm::Function &function) {
    return function.getName().contains("_dot_");
  };
  if (isPlanted("llvm-crash") && llvm::any_of(module, isProduct))
    crash();
  return realVerifyModule(module, stream, isBroken);
}

Error wrapFlattenCallers(llvm::Module &module, llvm::PassBuilder &builder,
                         llvm::FunctionAnalysisManager &analyses) {
  TENCAST_CHECK(realFlattenCallers(module, builder, analyses));
  for (llvm::Function &function : module)
    if (isPlanted("wrong-loop") && function.getName().contains("_loop_"))
      for (llvm::Instruction &sum : llvm::instructions(function))
        if (sum.getOpcode() == llvm::Instruction::FAdd)
          sum.setOperand(1, sum.getOperand(0));
  return Error::success();
}

} // namespace tencast::planted
