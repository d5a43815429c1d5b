// Looks for a branch on an input, of which one side gives a longer cache as an output.
#include "driver/MergedDecoder.h"

#include "driver/CompilerContext.h"
#include "graph/Maps.h"

namespace tencast::driver {
namespace {

bool isFlag(const Placeholder &input) {
  return input.type == ElementType::Bool && product(input.shape) == 1;
}

bool givesLongerCache(graph::IfOp branch) {
  for (mlir::Region &side : branch->getRegions())
    for (auto [result, yielded] :
         llvm::zip_equal(branch.getResults(), side.front().back().getOperands()))
      if (auto concat = yielded.getDefiningOp<graph::ConcatOp>();
          concat && !graph::getShape(concat.getInputs()[0])[concat.getAxis()].isConstant() &&
          llvm::any_of(result.getUsers(), llvm::IsaPred<mlir::func::ReturnOp>))
        return true;
  return false;
}

std::vector<size_t> findReadOnlyIn(mlir::func::FuncOp main, mlir::Region &side) {
  std::vector<size_t> indices;
  for (mlir::BlockArgument input : main.getArguments())
    if (llvm::all_of(input.getUsers(),
                     [&](Operation *user) { return side.isAncestor(user->getParentRegion()); }))
      indices.push_back(input.getArgNumber());
  return indices;
}

} // namespace

std::optional<CacheSwitch> findCacheSwitch(const Source &source, const ImportOptions &importOptions,
                                           const Signature &declared) {
  if (source.isDump() || declared.dims.empty() || llvm::none_of(declared.inputs, isFlag))
    return std::nullopt;
  CompilerContext context;
  std::optional<Module> module =
      llvm::expectedToOptional(source.frontend->importModel(context, source, importOptions));
  if (!module)
    return std::nullopt;
  auto main = (*module)->lookupSymbol<mlir::func::FuncOp>("main");
  for (auto branch : main.getOps<graph::IfOp>()) {
    Value condition = branch.getCondition();
    bool isInputItself = true;
    while (auto map = condition.getDefiningOp<graph::MapOp>()) {
      auto sources = graph::getTensorOperands(map);
      if (sources.size() != 1)
        break;
      condition = sources.front();
      isInputItself &= bool(graph::getViewRead(map));
    }
    auto argument = dyn_cast<mlir::BlockArgument>(condition);
    if (!argument || !isFlag(declared.inputs[argument.getArgNumber()]) || !givesLongerCache(branch))
      continue;
    CacheSwitch found{declared.inputs[argument.getArgNumber()]};
    if (isInputItself)
      found.unread = {findReadOnlyIn(main, branch.getThenRegion()),
                      findReadOnlyIn(main, branch.getElseRegion())};
    return found;
  }
  return std::nullopt;
}

} // namespace tencast::driver
