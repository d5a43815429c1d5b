// Reads off the IR how far its compilation had come.
#include "driver/Resume.h"

#include "driver/Dump.h"
#include "driver/Progress.h"
#include "graph/Control.h"
#include "graph/Schedule.h"
#include "program/Passes.h"
#include "program/Program.h"

namespace tencast::driver {
namespace {

constexpr llvm::StringLiteral targetAttribute = "graph.target";
constexpr llvm::StringLiteral sharedAttribute = "graph.shares_constants";

std::string getCodeName(StringRef program) { return program.str() + "_code"; }

/// The last pass that the function must have been through.
StringRef inferProgress(mlir::func::FuncOp function) {
  SmallVector<Operation *> ops = graph::getAllOps(function.front());
  if (llvm::any_of(ops, llvm::IsaPred<graph::KernelOp>))
    return "fuse";
  return llvm::any_of(ops, graph::hasSchedule) ? "schedule" : "";
}

bool isSameArray(const Placeholder &lhs, const Placeholder &rhs) {
  return lhs.slot == rhs.slot && lhs.capacity == rhs.capacity;
}

/// A back end's dialect has the name of its device.
Error checkScheduledFor(Operation *root, StringRef device) {
  StringRef found;
  root->walk([&](Operation *op) {
    if (mlir::Attribute schedule = op->getAttr(graph::scheduleAttribute))
      found = schedule.getDialect().getNamespace();
  });
  if (found.empty() || found == device.split(':').first)
    return Error::success();
  return makeError(
      "the dump is scheduled for another device; give --device {0}, or use an earlier dump", found);
}

} // namespace

PassList getRemaining(Operation *op, PassList passes) {
  if (passes.skipThrough(getProgress(op)))
    return passes;
  if (auto function = dyn_cast<mlir::func::FuncOp>(op)) {
    passes.skipThrough(inferProgress(function));
  } else if (getProgress(op) != "bufferize") {
    // Calls that may already overwrite each other's buffers must keep their order.
    passes.remove("remove-copies");
    passes.remove("order-kernels");
    passes.remove("work-in-place");
  }
  return passes;
}

void takeAliases(Signature &signature, std::vector<Alias> &aliases) {
  for (const Placeholder &output : signature.outputs)
    for (const Placeholder &input : signature.inputs)
      if (output.slot == input.slot)
        aliases.push_back({output.name, input.name});
  for (Placeholder &port : llvm::concat<Placeholder>(signature.inputs, signature.outputs))
    port.capacity.clear();
}

Error checkResumable(mlir::ModuleOp module, const Signature &signature, size_t entryCount,
                     const CompileOptions &options) {
  auto main = module.lookupSymbol<mlir::func::FuncOp>("main");
  auto findTransform = [](graph::WinogradInputOp) { return mlir::WalkResult::interrupt(); };
  if (!options.usesWinograd && module.walk(findTransform).wasInterrupted())
    return makeError("the dump already uses Winograd's algorithm; use an earlier one");
  if (Operation *model = main ? main : module.lookupSymbol(program::modelModule))
    TENCAST_CHECK(checkScheduledFor(model, options.device));
  if (main && getProgress(main).empty() && inferProgress(main).empty())
    return Error::success();
  Signature own = getSignature(module);
  if (!llvm::all_of_zip(own.inputs, signature.inputs, isSameArray) ||
      !llvm::all_of_zip(own.outputs, signature.outputs, isSameArray))
    return makeError("the dump was made with other aliases, entry points or ranges of its state; "
                     "use one from before the first pass");
  if (main)
    return Error::success();
  if (module->hasAttr(sharedAttribute))
    return makeError("the dump shares its weights with other entry points or CPUs; use one from "
                     "before `emit-kernels`");
  if (entryCount > 1 || options.targets.size() > 1)
    return makeError("a dump from after `bufferize` compiles only alone, and for one CPU");
  if (!options.reusesMemory &&
      getProgress(module.lookupSymbol(program::modelModule)) != "bufferize")
    return makeError("the dump already reuses memory; use one from `bufferize` or before");
  return Error::success();
}

void markConstantsShared(mlir::ModuleOp module) {
  module->setAttr(sharedAttribute, mlir::UnitAttr::get(module.getContext()));
}

void rename(mlir::ModuleOp module, StringRef prefix) {
  for (const std::string &name : {program::modelModule.str(), getCodeName(program::modelModule)}) {
    auto inner = module.lookupSymbol<mlir::ModuleOp>(name);
    if (!inner)
      continue;
    for (Operation &op : *inner.getBody()) {
      auto symbol = dyn_cast<mlir::SymbolOpInterface>(op);
      if (isa<program::EntryOp>(op))
        symbol.setName(prefix);
      else if (symbol && symbol.getName().ends_with("_run"))
        symbol.setName((prefix + "_run").str());
    }
  }
}

bool hasCode(mlir::ModuleOp module) {
  return module.lookupSymbol(getCodeName(program::modelModule)) ||
         module.lookupSymbol(getCodeName(program::weightsModule));
}

Expected<mlir::ModuleOp> getCodeModule(mlir::ModuleOp program, const Target &target,
                                       StringRef device, bool keepsProgram) {
  std::string name = getCodeName(*program.getSymName());
  // The host's side of a GPU's code suits every CPU.
  auto wanted = mlir::StringAttr::get(
      program.getContext(), target.triple + " " + (device == "cpu" ? target.cpu : device.str()));
  auto parent = program->getParentOfType<mlir::ModuleOp>();
  if (auto code = parent.lookupSymbol<mlir::ModuleOp>(name)) {
    if (auto own = code->getAttrOfType<mlir::StringAttr>(targetAttribute); own && own != wanted)
      return makeError("the dump holds code for {0}, not for {1}", own.str(), wanted.str());
    return code;
  }
  mlir::ModuleOp code = keepsProgram ? program.clone() : program;
  code.setSymName(name);
  code->setAttr(targetAttribute, wanted);
  if (keepsProgram)
    parent.push_back(code);
  return code;
}

} // namespace tencast::driver
