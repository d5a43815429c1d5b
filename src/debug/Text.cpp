// Prints copies of ops, so that what is left out of a dump stays in the compilation.
#include "debug/Text.h"

#include "driver/Dump.h"
#include "graph/Weights.h"
#include "support/Files.h"

#include "mlir/IR/AsmState.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"

namespace tencast::debug {
namespace {

/// Generated code repeats its kernel's long location on every line.
bool isWorthLocating(Operation *root) {
  bool hasNodes = false;
  bool hasCode = root->walk<mlir::WalkOrder::PreOrder>([&](Operation *op) {
                       hasNodes |= isa<mlir::NameLoc, mlir::FusedLoc>(op->getLoc());
                       return op->getName().getDialectNamespace() == "llvm"
                                  ? mlir::WalkResult::interrupt()
                                  : mlir::WalkResult::advance();
                     })
                     .wasInterrupted();
  return hasNodes && !hasCode;
}

/// Code keeps no locations, but the programs beside it do.
void dropLocationsOfCode(Operation *root) {
  auto unknown = mlir::UnknownLoc::get(root->getContext());
  root->walk([&](mlir::ModuleOp module) {
    if (!module.getOps<mlir::ModuleOp>().empty() || isWorthLocating(module))
      return;
    module.walk([&](Operation *op) {
      op->setLoc(unknown);
      for (mlir::Region &region : op->getRegions())
        for (mlir::Block &block : region)
          for (mlir::BlockArgument argument : block.getArguments())
            argument.setLoc(unknown);
    });
  });
}

} // namespace

Error printStandalone(Operation *op, const TextOptions &options, llvm::raw_ostream &stream) {
  mlir::OwningOpRef<Operation *> copy = op->clone();
  SmallVector<graph::WeightOp> weights;
  copy->walk([&](graph::WeightOp weight) { weights.push_back(weight); });
  for (graph::WeightOp weight : weights) {
    if (options.embedsWeights)
      TENCAST_CHECK(graph::embedBytes(weight));
    graph::elideBytes(weight, options.resourceLimit);
    graph::sampleBytes(weight);
  }

  mlir::OpPrintingFlags flags = options.flags;
  auto module = dyn_cast<mlir::ModuleOp>(*copy);
  bool hasPrograms = module && llvm::any_of(module.getOps<mlir::ModuleOp>(), isWorthLocating);
  if (!flags.shouldPrintDebugInfo() && (hasPrograms || isWorthLocating(*copy))) {
    dropLocationsOfCode(*copy);
    flags.enableDebugInfo();
  }
  flags.elideLargeResourceString(std::numeric_limits<int64_t>::max());
  mlir::AsmState state(*copy, flags);
  if (!options.pipeline.empty())
    state.attachResourcePrinter(driver::reproducerResource,
                                [&](Operation *, mlir::AsmResourceBuilder &builder) {
                                  builder.buildString("pipeline", options.pipeline);
                                  builder.buildBool("disable_threading", true);
                                  builder.buildBool("verify_each", true);
                                });
  copy->print(stream, state);
  stream << '\n';
  return Error::success();
}

Error writeStandalone(Operation *op, const TextOptions &options, StringRef heading,
                      StringRef path) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  TENCAST_CHECK(printStandalone(op, options, stream));
  return writeFile(path, {heading, text});
}

std::string formatOp(Operation *op, bool withRegions) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  op->print(stream, mlir::OpPrintingFlags().useLocalScope().skipRegions(!withRegions));
  return text;
}

std::vector<std::string> getHeldNodes(Operation *op) {
  if (!isa<graph::MapOp>(op))
    return graph::getSourceNodes(op->getLoc());
  llvm::SmallSetVector<mlir::Location, 4> locations;
  op->walk([&](Operation *nested) { locations.insert(nested->getLoc()); });
  return graph::getSourceNodes(mlir::FusedLoc::get(op->getContext(), locations.getArrayRef()));
}

std::string formatNodes(ArrayRef<std::string> nodes, size_t limit) {
  if (nodes.empty())
    return "no source node";
  std::string text = "'" + llvm::join(nodes.take_front(limit), "', '") + "'";
  return nodes.size() > limit ? text + " and " + std::to_string(nodes.size() - limit) + " more"
                              : text;
}

Operation *getRoot(Operation *op) {
  while (op->getParentOp())
    op = op->getParentOp();
  return op;
}

} // namespace tencast::debug
