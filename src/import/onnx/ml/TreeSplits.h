// Rewrites the branches of every mode as the two kinds of split that `graph.forest` has.
#pragma once

#include "graph/Forest.h"
#include "import/onnx/ml/TreeKeys.h"
#include "import/onnx/ml/Trees.h"

namespace tencast::onnx {

/// The op's tables, but that a branch's column is an index into `columns`, and a leaf's number is
/// an index into the ensemble's nodes. A tree's nodes run from its root to just before the filler
/// that precedes the next root.
struct SplitForest {
  /// The number of a leaf that is in no tree.
  static constexpr uint64_t filler = std::numeric_limits<uint64_t>::max();

  std::vector<graph::ForestNode> nodes;
  std::vector<int32_t> roots;
  std::vector<TreeColumn> columns;
};

/// Fails if a tree has a cycle.
Expected<SplitForest> splitTrees(const TreeEnsemble &trees, KeyEncoding encoding);

} // namespace tencast::onnx
