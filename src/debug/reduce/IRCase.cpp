// Reads and writes IR, and makes programs and generated code smaller.
#include "debug/reduce/IRCase.h"

#include "debug/Text.h"
#include "debug/Workload.h"
#include "debug/reduce/Cases.h"
#include "driver/Dump.h"
#include "program/Program.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/Iterators.h"
#include "mlir/IR/Verifier.h"
#include "llvm/Support/Regex.h"

namespace tencast::debug {
namespace {

namespace LLVM = mlir::LLVM;

/// Once they are this few, the weights go into the text, which then needs no other file.
constexpr int64_t maxBytesInText = 32 << 10;

/// The calls of programs, and the functions of code that do more than return.
SmallVector<Operation *> getParts(mlir::ModuleOp module) {
  SmallVector<Operation *> parts;
  module.walk([&](Operation *op) {
    auto function = dyn_cast<LLVM::LLVMFuncOp>(op);
    if (isa<program::CallOp>(op) ||
        (function && llvm::hasNItemsOrMore(function.getBody().getOps(), 3)))
      parts.push_back(op);
  });
  return parts;
}

void makeEmpty(LLVM::LLVMFuncOp function) {
  function.eraseBody();
  mlir::ImplicitLocOpBuilder builder(function.getLoc(), function.getContext());
  builder.setInsertionPointToEnd(function.addEntryBlock(builder));
  Type result = function.getFunctionType().getReturnType();
  Values results;
  if (!isa<LLVM::LLVMVoidType>(result))
    results.push_back(LLVM::ZeroOp::create(builder, result));
  LLVM::ReturnOp::create(builder, results);
}

/// Erases the buffers, the weights and the internal functions that nothing uses.
void eraseUnused(mlir::ModuleOp module) {
  module.walk<mlir::WalkOrder::PostOrder, mlir::ReverseIterator>([](Operation *op) {
    if (op->use_empty() && isa<program::ActivationOp, program::ConstantOp, program::ViewOp,
                               graph::WeightOp, graph::ConstantOp>(op))
      op->erase();
  });
  mlir::SymbolTableCollection tables;
  mlir::SymbolUserMap users(tables, module);
  module.walk([&](Operation *op) {
    auto function = dyn_cast<LLVM::LLVMFuncOp>(op);
    bool isInternal = function && function.getLinkage() == LLVM::Linkage::Internal &&
                      !llvm::hasNItemsOrMore(function.getBody().getOps(), 3);
    if ((isInternal || isa<program::KernelOp>(op)) && users.useEmpty(op))
      op->erase();
  });
}

/// What a call has left unwritten stays so: such a case serves crashes, and single kernels.
class CodeCase : public IRCase {
public:
  CodeCase(std::shared_ptr<Environment> environment, driver::Module module,
           std::vector<NamedTensor> inputs)
      : IRCase(std::move(environment), std::move(module)), inputs(std::move(inputs)) {}

  size_t getNodeCount() const override { return getParts(*module).size(); }
  std::vector<NamedTensor> getInputs() const override { return inputs; }

  Result withoutNodes(IndexRange removed) const override {
    driver::Module next = module.get().clone();
    for (auto [index, part] : llvm::enumerate(getParts(*next)))
      if (removed.contains(index))
        isa<program::CallOp>(part) ? part->erase() : makeEmpty(cast<LLVM::LLVMFuncOp>(part));
    eraseUnused(*next);
    return verifies(*next) ? std::make_shared<CodeCase>(environment, std::move(next), inputs)
                           : nullptr;
  }

  size_t getTensorCount() const override { return inputs.size() + getDataOps(*module).size(); }

  Result withPlainTensors(IndexRange chosen, Fill fill) const override {
    driver::Module next = module.get().clone();
    std::vector<NamedTensor> plainInputs = inputs;
    TENCAST_TRY(bool isChanged, refillDataOps(*next, chosen, inputs.size(), fill));
    for (auto [index, input] : llvm::enumerate(plainInputs)) {
      TENCAST_TRY(std::optional<HostTensor> plain, makePlain(input.tensor, fill, index));
      if (plain && chosen.contains(index))
        std::tie(input.tensor, isChanged) = std::pair(*plain, true);
    }
    return isChanged && verifies(*next)
               ? std::make_shared<CodeCase>(environment, std::move(next), plainInputs)
               : nullptr;
  }

private:
  Result withChange(llvm::function_ref<bool(mlir::ModuleOp)> change) const override {
    driver::Module next = module.get().clone();
    return change(*next) && verifies(*next)
               ? std::make_shared<CodeCase>(environment, std::move(next), inputs)
               : nullptr;
  }

  std::vector<NamedTensor> inputs;
};

} // namespace

Error IRCase::write(StringRef path, DataFile &) const {
  if (environment->isWeightless)
    return writeStandalone(*module, {.resourceLimit = 0, .pipeline = environment->pipeline}, "",
                           path);
  int64_t bytes = 0;
  module.get().walk(
      [&](graph::WeightOp weight) { bytes += weight.getType().getByteSize().getConstantTerm(); });
  TextOptions options{.embedsWeights = bytes <= maxBytesInText, .pipeline = environment->pipeline};
  // The file that a reproducer names for its weights may be on another machine.
  if (options.embedsWeights && !llvm::errorToBool(writeStandalone(*module, options, "", path)))
    return Error::success();
  options.embedsWeights = false;
  return writeStandalone(*module, options, "", path);
}

size_t IRCase::getMetadataCount() const { return metadataKinds; }

Case::Result IRCase::withoutMetadata(IndexRange chosen) const {
  return withChange([&](mlir::ModuleOp copy) { return dropMetadata(copy, chosen); });
}

Case::Result IRCase::withoutWeightPaths() const { return withChange(dropWeightPaths); }

bool IRCase::verifies(mlir::ModuleOp candidate) const {
  bool isValid = succeeded(mlir::verify(candidate));
  llvm::consumeError(environment->context.takeError());
  return isValid;
}

Case::Result readIRCase(const importer::Source &source, const ImportOptions &importOptions,
                        std::vector<NamedTensor> given, bool needsWeights) {
  auto environment = std::make_shared<IRCase::Environment>();
  TENCAST_TRY(driver::Dump dump, driver::parseDump(environment->context, source));
  // The bundle's name is that of the model's file, and only names symbols.
  environment->pipeline = llvm::Regex("(bufferize[{]name=)[^ }]+").sub("\\1model", dump.pipeline);
  environment->isWeightless = !needsWeights && !dump.pipeline.empty() &&
                              !source.buffer->getBuffer().contains("dialect_resources");
  if (!dump.module->lookupSymbol("main")) {
    if (getParts(*dump.module).empty())
      return makeError("the IR has no graph, no call and no code; if it is a reproducer of the "
                       "importer, reduce the model that it names");
    return std::make_shared<CodeCase>(environment, std::move(dump.module), std::move(given));
  }
  TENCAST_TRY(Workload workload, Workload::create(source, importOptions, {}, given));
  TENCAST_TRY(driver::Module module,
              source.frontend->importModel(environment->context, source, importOptions));
  return makeGraphCase(environment, std::move(module), workload.inputs);
}

} // namespace tencast::debug
