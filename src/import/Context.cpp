// Names the dimensions that a model computes, and traces values back to the inputs.
#include "import/Context.h"

#include "graph/Control.h"
#include "import/TensorBuilder.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"

namespace tencast::importer {
namespace {

/// An input with more elements is data, and compiling for each of its values would never pay.
constexpr int64_t maxDecisiveElements = 1024;

bool isSmall(const Placeholder &input) {
  std::optional<int64_t> count = product(input.shape).asConstant();
  return count ? *count <= maxDecisiveElements : input.shape.size() == 1 && !isFloat(input.type);
}

} // namespace

Expr Context::makeDim(const llvm::Twine &name, int64_t most, Value source) {
  std::string unique = name.str();
  auto isTaken = [&] {
    return computed.find(unique) ||
           llvm::any_of(signature.dims, [&](const Dimension &dim) { return dim.name == unique; });
  };
  for (size_t suffix = computed.size(); isTaken(); ++suffix)
    unique = (name + "." + llvm::Twine(suffix)).str();
  if (auto given = options.dims.find(unique); given != options.dims.end())
    most = std::min(most, given->second.max);
  computed.add(unique, source);
  // A range of one value would make a constant.
  return Expr::symbol(unique, {0, std::clamp<int64_t>(most, 1, Expr::unboundedDim)});
}

Error Context::askToFix(const llvm::Twine &problem, ValueRange tensors,
                        ArrayRef<Expr> extents) const {
  llvm::SetVector<Value> sources(llvm::from_range, tensors);
  std::set<std::string> freeDims;
  bool isHopeless = false;
  auto addDims = [&](ArrayRef<Expr> exprs) {
    graph::forEachDim(exprs, [&](const Atom &dim) {
      std::optional<Value> source = computed.find(dim.name);
      if (source && *source)
        sources.insert(*source);
      else if (source)
        isHopeless = true;
      else
        freeDims.insert(dim.name);
    });
  };
  addDims(extents);

  std::vector<std::string> inputs;
  for (size_t i = 0; i < sources.size() && !isHopeless; ++i) {
    Value tensor = sources[i];
    if (auto argument = dyn_cast<mlir::BlockArgument>(tensor)) {
      isHopeless =
          argument.getOwner() != &function || !isSmall(signature.inputs[argument.getArgNumber()]);
      if (!isHopeless)
        inputs.push_back(signature.inputs[argument.getArgNumber()].name);
    } else if (auto branch = tensor.getDefiningOp<graph::IfOp>()) {
      sources.insert(branch.getCondition()); // The next import shows what the branch needs.
    } else {
      isHopeless = isa<graph::SeedOp, graph::CallbackOp, graph::LoopOp>(tensor.getDefiningOp());
      forEachSource(tensor, [&](Value operand) { sources.insert(operand); }, addDims);
    }
  }
  if (isHopeless)
    return makeError("{0}, but depends on the data", problem.str());
  if (inputs.empty())
    return needsFixedDims(problem, freeDims);
  auto flags = llvm::map_range(inputs, [](StringRef name) { return (name + "=VALUE").str(); });
  return llvm::make_error<NeedsInputValues>(problem + ", but depends on an input; pass --const " +
                                                llvm::join(flags, " --const "),
                                            inputs);
}

} // namespace tencast::importer
