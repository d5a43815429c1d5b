// Optimises the parts of a module lightly, and compiles them on several threads.
#include "llvm/Module.h"

#include "support/Interruption.h"
#include "support/SideTask.h"
#include "tencast_pool.h"
#include "llvm/Allocation.h"
#include "llvm/CpuNames.h"
#include "llvm/Flatten.h"
#include "llvm/Isolation.h"
#include "llvm/Partition.h"
#include "llvm/StackBound.h"
#include "llvm/Triples.h"
#include "llvm/Workarounds.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/IR/DiagnosticInfo.h"
#include "llvm/IR/DiagnosticPrinter.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Instructions.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/Verifier.h"
#include "llvm/Linker/Linker.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/Transforms/InstCombine/InstCombine.h"
#include "llvm/Transforms/Scalar/EarlyCSE.h"
#include "llvm/Transforms/Scalar/IndVarSimplify.h"
#include "llvm/Transforms/Scalar/LICM.h"
#include "llvm/Transforms/Scalar/LoopRotation.h"
#include "llvm/Transforms/Scalar/SimplifyCFG.h"
#include "llvm/Transforms/Utils/Cloning.h"

namespace tencast::native {
namespace {

/// LICM keeps memory in registers only across a loop with at most this many accesses. A larger loop
/// is a register tile's, which has none to spare: LLVM would take long to spill them again.
constexpr unsigned maxAccessesForPromotion = 32;
/// Beyond this many threads, the largest part decides how long the work takes.
constexpr int maxCompilingThreads = 8;

/// What LLVM reports while it compiles.
struct Report {
  std::string errors;
  FrameSizes frameSizes;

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

Expected<std::unique_ptr<llvm::TargetMachine>> createMachine(const Target &target) {
  llvm::Triple triple(target.triple);
  // The two have one ABI for C. Code for MSVC would also need its library's _fltused, and would
  // share constants by name with other objects, whose copies may be less aligned.
  if (triple.isWindowsMSVCEnvironment())
    triple.setEnvironment(llvm::Triple::GNU);
  std::string problem;
  const llvm::Target *backEnd = llvm::TargetRegistry::lookupTarget(triple, problem);
  if (!backEnd)
    return makeError("cannot make an object for '{0}'", target.triple);
  llvm::TargetOptions options;
  options.EABIVersion = llvm::EABI::GNU; // Arm code then calls memcpy, and not __aeabi_memcpy.
  options.UseInitArray = true;           // LLD would leave a destructor in .dtors uncalled.
  // A WebAssembly module has a memory of its own, in which the linker knows every address.
  return std::unique_ptr<llvm::TargetMachine>(
      backEnd->createTargetMachine(triple, getProcessor(target), target.features, options,
                                   triple.isWasm() ? llvm::Reloc::Static : llvm::Reloc::PIC_));
}

void setAttributes(llvm::Function &function, const Target &target) {
  function.setDoesNotThrow();
  function.addFnAttr("no-builtins");
  function.addFnAttr("target-cpu", getProcessor(target));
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

/// LLVM leaves it to the program whether 32-bit NEON fuses a multiplication with an addition.
void fuseNeonProducts(llvm::Function &function) {
  for (llvm::Instruction &instruction : llvm::instructions(function)) {
    auto *call = llvm::dyn_cast<llvm::IntrinsicInst>(&instruction);
    if (call && call->getIntrinsicID() == llvm::Intrinsic::fmuladd &&
        call->getType()->isVectorTy() && call->getType()->getScalarType()->isFloatTy())
      call->setCalledFunction(llvm::Intrinsic::getOrInsertDeclaration(
          function.getParent(), llvm::Intrinsic::fma, call->getType()));
  }
}

/// The emitters tile, unroll and vectorise, so this only tidies up. -O3 takes over twice as long,
/// and its code is no faster.
llvm::FunctionPassManager getTidyingPasses(const llvm::Triple &triple) {
  llvm::LICMOptions hoisting;
  hoisting.MssaNoAccForPromotionCap = maxAccessesForPromotion;
  llvm::LoopPassManager loopPasses;
  loopPasses.addPass(llvm::LoopRotatePass());
  loopPasses.addPass(llvm::LICMPass(hoisting));
  // A loop then ends on an equality, which a pointer can serve for. That frees a scarce register.
  if (isArm32(triple))
    loopPasses.addPass(llvm::IndVarSimplifyPass(/*WidenIndVars=*/false));
  llvm::FunctionPassManager passes;
  passes.addPass(llvm::EarlyCSEPass());
  passes.addPass(llvm::InstCombinePass());
  passes.addPass(llvm::SimplifyCFGPass());
  passes.addPass(
      llvm::createFunctionToLoopPassAdaptor(std::move(loopPasses), /*UseMemorySSA=*/true));
  passes.addPass(llvm::SimplifyCFGPass());
  return passes;
}

/// System V has a caller save every float register, so a loop would keep its numbers in memory for
/// the sake of a call that it hardly ever makes. This has the rare formulas save them instead.
void keepRegistersOverColdCalls(llvm::Module &module) {
  for (llvm::Function &function : module.getFunctionDefs())
    if (function.hasLocalLinkage() && function.hasFnAttribute(llvm::Attribute::Cold) &&
        function.getReturnType()->isFloatingPointTy()) {
      function.setCallingConv(llvm::CallingConv::PreserveAll);
      for (llvm::User *user : function.users())
        cast<llvm::CallBase>(user)->setCallingConv(llvm::CallingConv::PreserveAll);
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
  passes.addPass(
      llvm::createModuleToFunctionPassAdaptor(getTidyingPasses(machine.getTargetTriple())));
  passes.run(module, modules);
  TENCAST_CHECK(checkInterruption());
  TENCAST_CHECK(flattenCallers(module, builder, functions));
  if (machine.getTargetTriple().isX86() || machine.getTargetTriple().isAArch64())
    for (llvm::Function &function : module.getFunctionDefs())
      unmaskNarrowRuns(function, functions);
  if (machine.getTargetTriple().isX86_64() && !machine.getTargetTriple().isOSWindows())
    keepRegistersOverColdCalls(module);
  avoidBackEndFaults(module);
  return checkInterruption();
}

/// Runs `work` while LLVM's options stay as they are, and survives a fatal error in it.
Error isolate(llvm::function_ref<Error()> work) {
  std::shared_lock lock(getLLVMOptionsMutex());
  initializeLLVMTargets();
  return catchFatalErrors(work);
}

/// Functions that one thread compiles. No two threads may use one context of LLVM's.
struct Part {
  Part() {
    context.setDiscardValueNames(true);
    context.setDiagnosticHandlerCallBack(Report::receive, &report);
  }

  Error add(mlir::ModuleOp source, const Target &target, const llvm::TargetMachine &machine) {
    TENCAST_TRY(auto added, translate(source, context, machine));
    for (llvm::Function &function : added->getFunctionDefs())
      setAttributes(function, target);
    if (!module)
      module = std::move(added);
    else if (llvm::Linker::linkModules(*module, std::move(added)))
      return makeError("LLVM failed: {0}", report.errors);
    return Error::success();
  }

  Report report;
  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> module;
  Object object;
};

/// Calls `work` for each index below `count`, on several threads, until it fails.
Error shareOut(size_t count, llvm::function_ref<Error(size_t)> work) {
  std::atomic<size_t> next = 0;
  auto takeTurns = [&]() -> Error {
    for (size_t index = next++; index < count; index = next++) {
      if (Error error = work(index)) {
        next = count;
        return error;
      }
    }
    return Error::success();
  };
  int threads = count == 1 ? 1 : std::min(tencast_available_threads(), maxCompilingThreads);
  std::vector<SideTask> helpers(std::min<size_t>(count, threads) - 1);
  for (SideTask &helper : helpers)
    TENCAST_CHECK(helper.start(/*mayOverlap=*/true, takeTurns));
  TENCAST_CHECK(takeTurns());
  for (SideTask &helper : helpers)
    TENCAST_CHECK(helper.wait());
  return Error::success();
}

} // namespace

struct Module::State {
  Error compile(Part &part, llvm::TargetMachine &partMachine, Listings listings) const {
    llvm::Module &module = *part.module;
    for (llvm::Function &function : module.getFunctionDefs()) {
      if (!function.hasFnAttribute("target-cpu"))
        setAttributes(function, least.getBaseline());
      TENCAST_CHECK(hoistAllocations(function));
    }
    TENCAST_CHECK(optimize(module, partMachine));
    if (least.hasFma && isArm32(module.getTargetTriple()))
      llvm::for_each(module, fuseNeonProducts);
    if (listings.llvm)
      llvm::raw_string_ostream(part.object.llvm) << module;
    if (policy)
      TENCAST_CHECK(markLearned(module, partMachine, *policy, keepsBest));
    if (listings.assembly) {
      // Generating code changes the module.
      TENCAST_TRY(part.object.assembly,
                  generateCode(*llvm::CloneModule(module), partMachine,
                               llvm::CodeGenFileType::AssemblyFile, policy.get()));
      // A listing is known as ours by this line, which Apple's assembler accepts and ignores.
      if (module.getTargetTriple().isOSBinFormatMachO())
        part.object.assembly.insert(0, "\t.file\t\"" + module.getSourceFileName() + "\"\n");
    }
    // Makes LLVM report the size of every frame.
    for (llvm::Function &function : module.getFunctionDefs())
      function.addFnAttr("warn-stack-size", "0");
    TENCAST_TRY(part.object.bytes,
                generateCode(module, partMachine, llvm::CodeGenFileType::ObjectFile, policy.get()));
    if (!part.report.errors.empty())
      return makeError("LLVM failed: {0}", part.report.errors);
    return Error::success();
  }

  Error compilePart(size_t index, Listings listings) {
    return isolate([&]() -> Error {
      // After a fatal error, what LLVM was changing cannot even be destroyed, and stays here.
      std::unique_ptr<Part> part = std::move(parts[index]);
      TENCAST_TRY(auto own, index == 0 ? std::move(machine) : createMachine(least));
      TENCAST_CHECK(compile(*part, *own, listings));
      parts[index] = std::move(part);
      return Error::success();
    });
  }

  Target least;
  bool maySplit = false;
  std::unique_ptr<llvm::TargetMachine> machine;
  /// The first has the exported functions, and all others unless the code is split.
  std::vector<std::unique_ptr<Part>> parts;
  llvm::StringSet<> hiddenNames;
  std::shared_ptr<const regalloc::Policy> policy;
  bool keepsBest = false;
};

Module::Module(std::unique_ptr<State> state) : state(std::move(state)) {}
Module::Module(Module &&other) noexcept = default;
Module &Module::operator=(Module &&other) noexcept = default;
Module::~Module() = default;

Expected<Module> Module::create(const Target &least, bool maySplit) {
  auto state = std::make_unique<State>(least, maySplit);
  state->parts.push_back(std::make_unique<Part>());
  TENCAST_CHECK(isolate([&] { return createMachine(least).moveInto(state->machine); }));
  return Module(std::move(state));
}

Error Module::add(mlir::ModuleOp source, const Target &target) {
  return isolate([&]() -> Error {
    if (state->maySplit)
      for (mlir::OwningOpRef<mlir::ModuleOp> &piece : partition(source, state->hiddenNames))
        TENCAST_CHECK(state->parts.emplace_back(std::make_unique<Part>())
                          ->add(*piece, target, *state->machine));
    return state->parts.front()->add(source, target, *state->machine);
  });
}

llvm::Module &Module::get() { return *state->parts.front()->module; }

void Module::setPolicy(std::shared_ptr<const regalloc::Policy> policy, bool keepsBest) {
  state->policy = std::move(policy);
  state->keepsBest = keepsBest;
}

void Module::wrapEmission(Wrapper around) { wrapper = std::move(around); }

Expected<Object> Module::emit(Listings listings, Finisher finish) && {
  Object object;
  TENCAST_CHECK(wrapper([&]() -> Error {
    std::unique_ptr<State> own = std::move(state);
    TENCAST_CHECK(shareOut(own->parts.size(),
                           [&](size_t index) { return own->compilePart(index, listings); }));
    std::vector<const llvm::Module *> modules;
    std::vector<std::string> objects;
    FrameSizes frameSizes;
    for (Part &part : llvm::make_pointee_range(own->parts)) {
      modules.push_back(part.module.get());
      objects.push_back(std::move(part.object.bytes));
      frameSizes.insert_range(part.report.frameSizes);
      object.llvm += part.object.llvm;
      object.assembly += part.object.assembly;
    }
    object.stackSize = boundStack(modules, frameSizes);
    return finish(std::move(objects)).moveInto(object.bytes);
  }));
  return object;
}

Expected<std::string> Module::emitAssembly() && {
  std::string text;
  TENCAST_CHECK(isolate([&]() -> Error {
    std::unique_ptr<State> own = std::move(state);
    Part &part = *own->parts.front();
    for (llvm::Function &function : part.module->getFunctionDefs())
      TENCAST_CHECK(hoistAllocations(function));
    TENCAST_CHECK(optimize(*part.module, *own->machine));
    TENCAST_TRY(text, generateCode(*part.module, *own->machine, llvm::CodeGenFileType::AssemblyFile,
                                   /*policy=*/nullptr));
    return part.report.errors.empty() ? Error::success()
                                      : makeError("LLVM failed: {0}", part.report.errors);
  }));
  return text;
}

} // namespace tencast::native
