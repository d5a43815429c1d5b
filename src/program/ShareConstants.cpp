// Hashes how each constant is made.
#include "program/ShareConstants.h"

#include "graph/Weights.h"
#include "support/Digest.h"

#include "tencast.h"

namespace tencast::program {
namespace {

using Recipes = llvm::DenseMap<Operation *, std::string>;

/// Without its name, which differs between programs.
std::string printKernel(KernelOp kernel) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  kernel->print(stream, mlir::OpPrintingFlags().useLocalScope().assumeVerified());
  return StringRef(text).split(kernel.getSymName()).second.str();
}

Expected<Recipes> findRecipes(EntryOp weights) {
  mlir::SymbolTable kernels(weights->getParentOp());
  Recipes recipes;
  for (Operation &op : *weights.getBody()) {
    if (isa<PlaceholderOp, ConstantOp>(op) && op.getNumOperands() > 0) {
      TENCAST_TRY(graph::Blob bytes, graph::getBytes(op.getOperand(0).getDefiningOp()));
      recipes[&op] = getDigest(StringRef(bytes.data.get(), bytes.size));
    }
    auto call = dyn_cast<CallOp>(op);
    if (!call)
      continue;
    // An output's recipe so far is that of the other parts of a concatenation.
    std::string text = printKernel(kernels.lookup<KernelOp>(call.getKernel()));
    for (Value buffer : call.getOperands())
      text += llvm::formatv(" {0}+{1}", recipes[getRoot(buffer)], getOffsetInRoot(buffer));
    for (auto [index, output] : llvm::enumerate(call.getOutputs()))
      recipes[getRoot(output)] = getDigest(text + " " + std::to_string(index));
  }
  return recipes;
}

/// Empty constants share their offset with the next.
std::pair<int64_t, int64_t> getRange(ConstantOp constant) {
  return {constant.getOffset(), constant.getType().getTensor().getByteSize().getConstantTerm()};
}

} // namespace

Error ConstantPool::add(EntryOp model, EntryOp weights) {
  TENCAST_TRY(Recipes recipes, findRecipes(weights));
  llvm::DenseMap<std::pair<int64_t, int64_t>, int64_t> moves;
  for (ConstantOp constant : weights.getOps<ConstantOp>()) {
    int64_t bytes = getRange(constant).second;
    auto [place, isNew] = offsets.try_emplace(recipes[constant] + std::to_string(bytes), size);
    if (isNew)
      size += int64_t(llvm::alignTo(bytes, TENCAST_ALIGNMENT));
    moves[getRange(constant)] = place->second;
  }
  for (EntryOp entry : {model, weights})
    for (ConstantOp constant : getAll<ConstantOp>(entry))
      constant.setOffset(moves.at(getRange(constant)));
  return Error::success();
}

} // namespace tencast::program
