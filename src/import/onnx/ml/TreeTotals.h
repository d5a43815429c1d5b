// Builds the `graph.forest` that combines the votes of an ensemble's trees.
#pragma once

#include "import/onnx/ml/Trees.h"

namespace tencast::onnx {

/// What the leaves that each row reaches give each target.
class TreeTotals {
public:
  /// Whether some leaf that a row reaches has a vote for a target.
  enum class Presence : uint8_t { Never, Sometimes, Always };

  /// `rows` is `[N, features]`, of float32 or float64, and the totals have its type. `mode` is the
  /// op's. Only if the caller `asksPresence` may it use `hasVotes`.
  static Expected<TreeTotals> build(TensorBuilder &e, const Tensor &rows, const TreeEnsemble &trees,
                                    StringRef mode, bool asksPresence);

  /// In a map whose first axis is the rows. It means nothing for a target with no votes, but is 0
  /// in a sum.
  Scalar get(Point &at, const Expr &target) const;
  Scalar hasVotes(Point &at, const Expr &target) const;
  Presence getPresence(int64_t target) const {
    return target < std::ssize(presence) ? presence[target] : Presence::Never;
  }

private:
  Scalar read(Point &at, const Expr &target, int64_t firstColumn) const;

  Tensor totals;
  std::vector<Presence> presence; ///< Up to the last target that has any vote.
  double identity = 0;
  /// The total of these columns differs from the identity just where a target has votes.
  int64_t firstWitness = 0;
};

} // namespace tencast::onnx
