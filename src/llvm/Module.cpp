// Optimises a module lightly, compiles it, and bounds its stack.
#include "llvm/Module.h"

#include "support/Interruption.h"
#include "llvm/Allocation.h"
#include "llvm/Flatten.h"
#include "llvm/Isolation.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/IR/DiagnosticInfo.h"
#include "llvm/IR/DiagnosticPrinter.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Instructions.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/Verifier.h"
#include "llvm/Linker/Linker.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/Transforms/Utils/Cloning.h"

namespace tencast::native {
namespace {

/// The emitters tile, unroll and vectorise, so this only tidies up. -O3 takes over twice as long,
/// and its code is no faster.
constexpr llvm::StringLiteral pipeline =
    "function(early-cse,instcombine<no-verify-fixpoint>,simplifycfg,"
    "loop-mssa(loop-rotate,licm),simplifycfg)";

/// What a call adds to the frame that LLVM reports: a return address and realignment to 64 bytes.
constexpr int64_t callOverhead = 80;
/// Below the deepest frame: a red zone, or memcpy and the dynamic linker's lazy binding, which
/// saves all vector registers.
constexpr int64_t stackMargin = 4096;
/// With no operating system, only memcpy and the compiler's helpers lie there.
constexpr int64_t bareStackMargin = 256;

/// What LLVM reports while it compiles.
struct Report {
  std::string errors;
  llvm::DenseMap<const llvm::Function *, int64_t> frameSizes;

  static void receive(const llvm::DiagnosticInfo *diagnostic, void *context) {
    auto &report = *static_cast<Report *>(context);
    if (const auto *frame = llvm::dyn_cast<llvm::DiagnosticInfoStackSize>(diagnostic)) {
      report.frameSizes[&frame->getFunction()] = static_cast<int64_t>(frame->getStackSize());
    } else if (diagnostic->getSeverity() == llvm::DS_Error) {
      llvm::raw_string_ostream stream(report.errors);
      llvm::DiagnosticPrinterRawOStream printer(stream);
      stream << (report.errors.empty() ? "" : "; ");
      diagnostic->print(printer);
    }
  }
};

/// Finds the deepest chain of calls. Nothing recurses, and a call through a pointer may reach any
/// function whose address is taken.
class StackBound {
public:
  StackBound(const llvm::Module &module, const Report &report) : module(module), report(report) {}

  int64_t compute() {
    int64_t deepest = 0;
    for (const llvm::Function &function : module)
      deepest = std::max(deepest, getDepth(function));
    bool isBare = module.getTargetTriple().isOSUnknown();
    return deepest + (isBare ? bareStackMargin : stackMargin);
  }

private:
  int64_t getDepth(const llvm::Function &function) {
    if (auto [known, isNew] = depths.try_emplace(&function, 0); !isNew)
      return known->second;
    int64_t below = 0;
    for (const llvm::Instruction &instruction : llvm::instructions(function))
      if (const auto *call = llvm::dyn_cast<llvm::CallBase>(&instruction))
        below = std::max(below, getDepthOfCallee(*call));
    return depths[&function] = report.frameSizes.lookup(&function) + callOverhead + below;
  }

  int64_t getDepthOfCallee(const llvm::CallBase &call) {
    if (const llvm::Function *callee = call.getCalledFunction())
      return getDepth(*callee);
    int64_t deepest = 0;
    for (const llvm::Function &function : module)
      if (function.hasAddressTaken())
        deepest = std::max(deepest, getDepth(function));
    return deepest;
  }

  const llvm::Module &module;
  const Report &report;
  llvm::DenseMap<const llvm::Function *, int64_t> depths;
};

Expected<std::unique_ptr<llvm::TargetMachine>> createMachine(const Target &target) {
  llvm::Triple triple(target.triple);
  std::string problem;
  const llvm::Target *backEnd = llvm::TargetRegistry::lookupTarget(triple, problem);
  if (!backEnd)
    return makeError("cannot make an object for '{0}'", target.triple);
  llvm::TargetOptions options;
  options.EABIVersion = llvm::EABI::GNU; // Arm code then calls memcpy, and not __aeabi_memcpy.
  return std::unique_ptr<llvm::TargetMachine>(backEnd->createTargetMachine(
      triple, target.cpu, target.features, options, llvm::Reloc::PIC_));
}

void setAttributes(llvm::Function &function, const Target &target) {
  function.setDoesNotThrow();
  function.addFnAttr("no-builtins");
  function.addFnAttr("target-cpu", target.cpu);
  function.addFnAttr("target-features", target.features);
  // Without these, LLVM splits 512-bit vectors on CPUs that it tunes for 256.
  std::string vectorBits = std::to_string(8 * target.vectorBytes);
  function.addFnAttr("prefer-vector-width", vectorBits);
  function.addFnAttr("min-legal-vector-width", vectorBits);
}

/// Outside the entry block, an allocation would grow the stack each time that it runs.
Error hoistAllocations(llvm::Function &function) {
  for (llvm::Instruction &instruction : llvm::make_early_inc_range(llvm::instructions(function))) {
    auto *allocation = llvm::dyn_cast<llvm::AllocaInst>(&instruction);
    if (!allocation || allocation->isStaticAlloca())
      continue;
    if (!llvm::isa<llvm::ConstantInt>(allocation->getArraySize()))
      return makeError("'{0}' would use an unbounded amount of stack", function.getName());
    allocation->moveBefore(function.getEntryBlock().begin());
  }
  return Error::success();
}

Expected<std::unique_ptr<llvm::Module>> translate(mlir::ModuleOp source, llvm::LLVMContext &context,
                                                  const llvm::TargetMachine &machine) {
  // Translation folds addresses and chooses alignments, so it must know the width of a pointer.
  source->setAttr("llvm.data_layout",
                  mlir::StringAttr::get(source.getContext(),
                                        machine.createDataLayout().getStringRepresentation()));
  std::unique_ptr<llvm::Module> module =
      mlir::translateModuleToLLVMIR(source, context, "tencast", /*disableVerification=*/true);
  if (!module)
    return makeError("the module is not in the LLVM dialect");
  module->setTargetTriple(machine.getTargetTriple());
  module->setPICLevel(llvm::PICLevel::BigPIC);
  std::string problems;
  llvm::raw_string_ostream stream(problems);
  if (llvm::verifyModule(*module, &stream))
    return makeError("the LLVM IR is not valid: {0}", problems);
  return module;
}

/// Where both operands are known to be zero in a lane, LLVM 22's x86 back end takes their quotient
/// for zero too, and drops the mask that was to clear its NaN. A fence costs nothing at run time.
void fenceDivisions(llvm::Function &function) {
  for (llvm::Instruction &division : llvm::make_early_inc_range(llvm::instructions(function))) {
    if (division.getOpcode() != llvm::Instruction::FDiv || !division.getType()->isVectorTy())
      continue;
    llvm::CallInst *fence = llvm::IRBuilder<>(division.getNextNode())
                                .CreateArithmeticFence(&division, division.getType());
    division.replaceAllUsesWith(fence);
    fence->setArgOperand(0, &division);
  }
}

Error optimize(llvm::Module &module, llvm::TargetMachine &machine) {
  llvm::PassInstrumentationCallbacks callbacks;
  callbacks.registerShouldRunOptionalPassCallback(
      [](llvm::StringRef, const llvm::Any &) { return !isInterrupted(); });
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager callGraph;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine, llvm::PipelineTuningOptions(), std::nullopt, &callbacks);
  builder.registerLoopAnalyses(loops);
  builder.registerFunctionAnalyses(functions);
  builder.registerCGSCCAnalyses(callGraph);
  builder.registerModuleAnalyses(modules);
  builder.crossRegisterProxies(loops, functions, callGraph, modules);
  llvm::ModulePassManager passes;
  TENCAST_CHECK(builder.parsePassPipeline(passes, pipeline));
  passes.run(module, modules);
  TENCAST_CHECK(checkInterruption());
  TENCAST_CHECK(flattenCallers(module, builder, functions));
  if (machine.getTargetTriple().isX86())
    llvm::for_each(module, fenceDivisions);
  return checkInterruption();
}

/// Runs `work` while LLVM's options stay as they are, and survives a fatal error in it.
Error isolate(llvm::function_ref<Error()> work) {
  std::shared_lock lock(getLLVMOptionsMutex());
  initializeLLVMTargets();
  return catchFatalErrors(work);
}

} // namespace

struct Module::State {
  Target baseline;
  Report report;
  llvm::LLVMContext context;
  std::unique_ptr<llvm::TargetMachine> machine;
  std::unique_ptr<llvm::Module> module;
  std::shared_ptr<const regalloc::Policy> policy;
  bool keepsBest = false;
};

Module::Module(std::unique_ptr<State> state) : state(std::move(state)) {}
Module::Module(Module &&other) noexcept = default;
Module &Module::operator=(Module &&other) noexcept = default;
Module::~Module() = default;

Expected<Module> Module::create(const Target &least) {
  auto state = std::make_unique<State>();
  state->baseline = least.getBaseline();
  state->context.setDiscardValueNames(true);
  state->context.setDiagnosticHandlerCallBack(Report::receive, &state->report);
  TENCAST_CHECK(isolate([&] { return createMachine(least).moveInto(state->machine); }));
  return Module(std::move(state));
}

Error Module::add(mlir::ModuleOp source, const Target &target) {
  return isolate([&]() -> Error {
    TENCAST_TRY(auto part, translate(source, state->context, *state->machine));
    for (llvm::Function &function : part->getFunctionDefs())
      setAttributes(function, target);
    if (!state->module)
      state->module = std::move(part);
    else if (llvm::Linker::linkModules(*state->module, std::move(part)))
      return makeError("LLVM failed: {0}", state->report.errors);
    return Error::success();
  });
}

llvm::Module &Module::get() { return *state->module; }

void Module::setPolicy(std::shared_ptr<const regalloc::Policy> policy, bool keepsBest) {
  state->policy = std::move(policy);
  state->keepsBest = keepsBest;
}

void Module::wrapEmission(Wrapper around) { wrapper = std::move(around); }

Expected<Object> Module::emit(Listings listings,
                              llvm::function_ref<Error(llvm::StringRef)> check) && {
  Object object;
  // After a fatal error, what LLVM was changing cannot even be destroyed.
  auto work = [&]() -> Error {
    std::unique_ptr<State> own = std::move(state);
    llvm::Module &module = *own->module;
    for (llvm::Function &function : module.getFunctionDefs()) {
      if (!function.hasFnAttribute("target-cpu"))
        setAttributes(function, own->baseline);
      TENCAST_CHECK(hoistAllocations(function));
    }
    TENCAST_CHECK(optimize(module, *own->machine));
    if (listings.llvm)
      llvm::raw_string_ostream(object.llvm) << module;
    const regalloc::Policy *policy = own->policy.get();
    if (policy)
      TENCAST_CHECK(markLearned(module, *own->machine, *policy, own->keepsBest));
    if (listings.assembly) {
      // Generating code changes the module.
      TENCAST_TRY(object.assembly, generateCode(*llvm::CloneModule(module), *own->machine,
                                                llvm::CodeGenFileType::AssemblyFile, policy));
    }
    // Makes LLVM report the size of every frame.
    for (llvm::Function &function : module.getFunctionDefs())
      function.addFnAttr("warn-stack-size", "0");
    TENCAST_TRY(object.bytes,
                generateCode(module, *own->machine, llvm::CodeGenFileType::ObjectFile, policy));
    if (!own->report.errors.empty())
      return makeError("LLVM failed: {0}", own->report.errors);
    object.stackSize = StackBound(module, own->report).compute();
    return check(object.bytes);
  };
  TENCAST_CHECK(wrapper([&] { return isolate(work); }));
  return object;
}

} // namespace tencast::native
