// What the imports of a loop have shown. A loop imports its body until its guesses hold, and each
// time that imports the loops inside anew. Were they always to guess afresh, the work would grow
// exponentially with the depth.
#pragma once

#include "import/Tensor.h"

#include "llvm/Support/SaveAndRestore.h"

#include <map>

namespace tencast::importer {

/// An extent of a carried tensor that changes from one iteration to the next.
struct VaryingAxis {
  size_t tensor;
  int64_t axis;
  size_t dim; ///< Which of the loop's dimensions it is. Extents that stay equal share one.
};

/// How a loop carries and stacks its tensors.
struct LoopForm {
  bool isConditional = false;
  SmallVector<size_t> piled;                          ///< The slices that are piled.
  SmallVector<std::pair<ElementType, int64_t>> piles; ///< Their types and ranks.
  SmallVector<VaryingAxis> varying;
  SmallVector<int64_t> bounds; ///< For each of the loop's dimensions.
};

/// For each axis, the extent that all tensors of a sequence have, if they do.
using SequenceShape = SmallVector<std::optional<Expr>>;

class LoopNotes {
public:
  /// The notes of the next loop of this name in the body.
  LoopNotes &enter(StringRef name) {
    std::unique_ptr<LoopNotes> &found = inner[{name.str(), entered[name]++}];
    if (!found)
      found = std::make_unique<LoopNotes>();
    return *found;
  }

  /// Calls `import`, which imports the body once, with these notes as the `current` ones.
  template <typename Function>
  auto attempt(LoopNotes *&current, Function import) {
    llvm::SaveAndRestore inside(current, this);
    entered.clear();
    return import();
  }

  void countRetry() { ++retries; }
  /// Whether the loop should start from what it last was. That may be more general than it needs.
  bool isWeary() const { return retries >= maxFreshRetries; }
  /// Whether it should no longer spend an attempt on lower bounds.
  bool isExhausted() const { return retries >= maxRetries; }

  std::optional<LoopForm> form;
  /// For each carried value that was a padded sequence, its shape.
  SmallVector<std::optional<SequenceShape>> sequences;

private:
  /// The first imports of a loop see the outer loops' first guesses, which tell little.
  static constexpr int maxFreshRetries = 4;
  /// A loop's bounds change about as often as all those around it do.
  static constexpr int maxRetries = 256;

  int retries = 0;
  llvm::StringMap<size_t> entered;
  std::map<std::pair<std::string, size_t>, std::unique_ptr<LoopNotes>> inner;
};

} // namespace tencast::importer
