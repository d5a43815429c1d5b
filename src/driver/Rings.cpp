// Makes the entry points agree on their rings, before any is compiled.
#include "driver/Rings.h"

#include "driver/Dump.h"
#include "driver/Progress.h"
#include "passes/Windows.h"

namespace tencast::driver {
namespace {

using graph::Ring;

/// Each entry point has its own dimensions, so a ring that several share can have none.
bool hasOneShape(const Placeholder &state, ArrayRef<Signature> signatures) {
  if (signatures.size() > 1 && !product(state.shape).isConstant())
    return false;
  return llvm::all_of(signatures, [&](const Signature &signature) {
    return llvm::all_of(llvm::concat<const Placeholder>(signature.inputs, signature.outputs),
                        [&](const Placeholder &port) {
                          return port.slot != state.slot ||
                                 (port.shape == state.shape && port.capacity.empty());
                        });
  });
}

SmallVector<Ring> findRings(ArrayRef<mlir::func::FuncOp> functions,
                            ArrayRef<Signature> signatures) {
  SmallVector<Ring> rings;
  for (auto [function, signature] : llvm::zip_equal(functions, signatures)) {
    for (const passes::SlidingWindow &window : passes::findWindows(function)) {
      const Placeholder &state = signature.inputs[window.input.getArgNumber()];
      if (signature.isUpdated(state.slot) && hasOneShape(state, signatures) &&
          std::ranges::count(rings, state.slot, &Ring::slot) == 0)
        rings.push_back(
            {state.slot, window.shift.axis, state.shape[window.shift.axis].getConstantTerm()});
    }
  }
  std::ranges::sort(rings, {}, &Ring::slot);
  return rings;
}

std::vector<bundle::Window> listWindows(ArrayRef<Ring> rings) {
  std::vector<bundle::Window> windows;
  for (const Ring &ring : rings)
    windows.push_back({ring.slot, ring.axis});
  return windows;
}

} // namespace

Expected<std::vector<bundle::Window>> chooseRings(ArrayRef<mlir::ModuleOp> modules) {
  SmallVector<mlir::func::FuncOp> fresh;
  SmallVector<Signature> signatures;
  // A dump from after the first pass has made its choice.
  SmallVector<std::vector<bundle::Window>> chosen;
  for (mlir::ModuleOp module : modules) {
    signatures.push_back(getSignature(module));
    auto main = module.lookupSymbol<mlir::func::FuncOp>("main");
    if (main && getProgress(main).empty())
      fresh.push_back(main);
    else
      chosen.push_back(
          listWindows(graph::getRings(main ? main : *graph::getErasedDeclaration(module))));
  }
  SmallVector<Ring> rings = chosen.empty() ? findRings(fresh, signatures) : SmallVector<Ring>();
  for (mlir::func::FuncOp function : fresh) {
    graph::setRings(function, rings);
    chosen.push_back(listWindows(rings));
  }
  auto isState = [&](const bundle::Window &window) {
    return llvm::any_of(signatures, [&](const Signature &s) { return s.isUpdated(window.slot); });
  };
  if (!llvm::all_equal(chosen) || !llvm::all_of(chosen.front(), isState))
    return makeError("the dump shares sliding windows with other entry points; use one from before "
                     "the first pass");
  return chosen.front();
}

} // namespace tencast::driver
