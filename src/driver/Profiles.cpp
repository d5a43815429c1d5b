// Tells a layer that options have dropped from a name that is wrong.
#include "driver/Profiles.h"

#include "driver/CompilerContext.h"
#include "graph/Contraction.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/JSON.h"

namespace tencast::driver {
namespace {

using NodeSet = std::set<std::string>;

/// As a profile spells them.
NodeSet getNodesIn(mlir::ModuleOp module, bool (*isWanted)(Operation *) = nullptr) {
  NodeSet nodes;
  module.walk([&](Operation *op) {
    if (!isWanted || isWanted(op))
      for (const std::string &node : graph::getSourceNodes(op->getLoc()))
        nodes.insert(llvm::json::fixUTF8(node));
  });
  return nodes;
}

/// A node's further layers end in `#2`, `#3` and so on.
bool holdsNodeOf(const NodeSet &nodes, StringRef layer) {
  auto [node, number] = layer.rsplit('#');
  return nodes.contains(layer.str()) ||
         (!number.empty() && llvm::all_of(number, llvm::isDigit) && nodes.contains(node.str()));
}

std::string quoteLayers(ArrayRef<std::string> layers) {
  constexpr size_t shown = 10;
  std::string text = "'" + llvm::join(layers.take_front(shown), "', '") + "'";
  return layers.size() > shown ? llvm::formatv("{0} and {1} more", text, layers.size() - shown)
                               : text;
}

} // namespace

Expected<ModelNodes> ModelNodes::read(const Source &source, const ImportOptions &importOptions) {
  ModelNodes nodes;
  TENCAST_TRY(std::optional<importer::NodeNames> found, source.frontend->readNodeNames(source));
  if (found) {
    for (const std::string &node : found->nodes)
      nodes.names.insert(llvm::json::fixUTF8(node));
  } else {
    // Some programs import only with their constants.
    ImportOptions whole = importOptions;
    whole.outputs.clear();
    CompilerContext context;
    for (bool keepsConstants : {true, false}) {
      if (!keepsConstants && std::exchange(whole.constants, {}).empty())
        break;
      if (auto module =
              llvm::expectedToOptional(source.frontend->importModel(context, source, whole)))
        nodes.names.merge(getNodesIn(**module));
    }
  }
  return nodes;
}

bool ModelNodes::has(StringRef layer) const { return holdsNodeOf(names, layer); }

Error checkUnmatchedLayers(ArrayRef<std::string> unmatched, mlir::ModuleOp module,
                           const Source &source, const ImportOptions &importOptions) {
  if (unmatched.empty())
    return Error::success();
  TENCAST_TRY(ModelNodes all, ModelNodes::read(source, importOptions));
  NodeSet imported = getNodesIn(module);
  // An input that is fixed, or an initializer that is fed, changes which products have weights.
  NodeSet excused = importOptions.constants.empty() && importOptions.ranks.empty()
                        ? NodeSet()
                        : getNodesIn(module, graph::isContraction);
  std::vector<std::string> unknown;
  std::vector<std::string> unfit;
  for (const std::string &layer : unmatched) {
    bool isImported = holdsNodeOf(imported, layer);
    if (isImported ? !holdsNodeOf(excused, layer) : !all.has(layer))
      (isImported ? unfit : unknown).push_back(layer);
  }
  if (!unknown.empty())
    return makeError("the calibration profile names {0}, and the model has no such node; correct "
                     "the profile, or calibrate this model",
                     quoteLayers(unknown));
  if (!unfit.empty())
    return makeError("the calibration profile names {0}, which is no layer that can be quantised; "
                     "take it out of the profile",
                     quoteLayers(unfit));
  return Error::success();
}

} // namespace tencast::driver
