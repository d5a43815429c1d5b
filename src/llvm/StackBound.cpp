// Finds the deepest chain of calls. Nothing recurses, and a call through a pointer may reach any
// function of its type whose address is taken.
#include "llvm/StackBound.h"

#include "llvm/ADT/StringMap.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Instructions.h"
#include "llvm/IR/Module.h"

namespace tencast::native {
namespace {

/// What a call adds to the frame that LLVM reports: a return address and realignment to 64 bytes.
constexpr int64_t callOverhead = 80;
/// Below the deepest frame: a red zone, or memcpy and the dynamic linker's lazy binding, which
/// saves all vector registers.
constexpr int64_t stackMargin = 4096;
/// With no operating system, only memcpy and the compiler's helpers lie there.
constexpr int64_t bareStackMargin = 256;

class CallDepths {
public:
  CallDepths(llvm::ArrayRef<const llvm::Module *> modules, const FrameSizes &frameSizes)
      : frameSizes(frameSizes) {
    for (const llvm::Module *module : modules) {
      for (const llvm::Function &function : *module) {
        if (!function.isDeclaration() && !function.hasLocalLinkage())
          definitions[function.getName()] = &function;
        if (function.hasAddressTaken())
          pointees.push_back(&function);
      }
    }
  }

  int64_t getDepth(const llvm::Function &function) {
    if (function.isDeclaration())
      if (const llvm::Function *definition = definitions.lookup(function.getName()))
        return getDepth(*definition);
    if (auto [known, isNew] = depths.try_emplace(&function, 0); !isNew)
      return known->second;
    int64_t below = 0;
    for (const llvm::Instruction &instruction : llvm::instructions(function))
      if (const auto *call = llvm::dyn_cast<llvm::CallBase>(&instruction);
          call && !call->isInlineAsm())
        below = std::max(below, getDepthOfCallee(*call));
    return depths[&function] = frameSizes.lookup(&function) + callOverhead + below;
  }

private:
  int64_t getDepthOfCallee(const llvm::CallBase &call) {
    if (const llvm::Function *callee = call.getCalledFunction())
      return getDepth(*callee);
    int64_t deepest = 0;
    for (const llvm::Function *function : pointees)
      if (function->getFunctionType() == call.getFunctionType())
        deepest = std::max(deepest, getDepth(*function));
    return deepest;
  }

  const FrameSizes &frameSizes;
  llvm::StringMap<const llvm::Function *> definitions; ///< Those that other parts can name.
  std::vector<const llvm::Function *> pointees;
  llvm::DenseMap<const llvm::Function *, int64_t> depths;
};

} // namespace

int64_t boundStack(llvm::ArrayRef<const llvm::Module *> modules, const FrameSizes &frameSizes) {
  CallDepths depths(modules, frameSizes);
  int64_t deepest = 0;
  for (const llvm::Module *module : modules)
    for (const llvm::Function &function : *module)
      deepest = std::max(deepest, depths.getDepth(function));
  bool isBare = modules.front()->getTargetTriple().isOSUnknown();
  return deepest + (isBare ? bareStackMargin : stackMargin);
}

} // namespace tencast::native
