// A tree ensemble as a model's file describes it, whichever operator holds it.
#pragma once

#include "import/onnx/Node.h"

namespace tencast::onnx {

/// In the order of the numbers that TreeEnsemble gives them.
enum class TreeMode : uint8_t { AtMost, Below, AtLeast, Above, Equal, NotEqual, Member, Leaf };

struct TreeNode {
  TreeMode mode = TreeMode::Leaf;
  bool sendsNanToTrue = false;
  int32_t feature = 0;
  double threshold = 0;
  int32_t ifTrue = 0;
  int32_t ifFalse = 0;
  /// A range of the ensemble's `votes` for a leaf, and of its `members` for a test of membership.
  int32_t first = 0;
  int32_t count = 0;
};

/// What a leaf gives one target.
struct Vote {
  int32_t target = 0;
  double weight = 0;
};

/// Every index is in range, and no feature is negative. The nodes may still form a cycle.
struct TreeEnsemble {
  std::vector<TreeNode> nodes;
  std::vector<int32_t> roots;
  std::vector<Vote> votes;
  std::vector<double> members;
  int64_t targets = 1;

  ArrayRef<Vote> getVotes(const TreeNode &leaf) const {
    return ArrayRef(votes).slice(leaf.first, leaf.count);
  }
};

/// The attribute `name`, or else the tensor `name`_as_tensor.
Expected<SmallVector<double>> readTreeFloats(Node &node, StringRef name);

/// Of a TreeEnsembleRegressor, whose votes are the attributes with the `prefix` "target", or of a
/// TreeEnsembleClassifier, where that is "class".
Expected<TreeEnsemble> readTreesByIds(Node &node, StringRef prefix, int64_t targets);

/// Of a TreeEnsemble.
Expected<TreeEnsemble> readTreesByIndices(Node &node);

} // namespace tencast::onnx
