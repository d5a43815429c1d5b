// IR and its source nodes as text.
#pragma once

#include "graph/Graph.h"

namespace tencast::debug {

struct TextOptions {
  mlir::OpPrintingFlags flags;
  /// A weight that is in no file is printed if it takes at most this many characters.
  int64_t resourceLimit = std::numeric_limits<int64_t>::max();
  /// Prints the weights that are in files too.
  bool embedsWeights = false;
  std::string pipeline; ///< If it is not empty, the text is a reproducer.
};

/// Prints an op as a file of its own, which parses again. Until code is emitted, ops show their
/// source nodes.
Error printStandalone(Operation *op, const TextOptions &options, llvm::raw_ostream &stream);
Error writeStandalone(Operation *op, const TextOptions &options, StringRef heading, StringRef path);

/// An op with the names that its values have in its function, and no locations.
std::string formatOp(Operation *op, bool withRegions = true);

/// The source nodes of an op, and those that were inlined into its body.
std::vector<std::string> getHeldNodes(Operation *op);
/// As in `'a', 'b' and 3 more`.
std::string formatNodes(ArrayRef<std::string> nodes, size_t limit = 4);

Operation *getRoot(Operation *op);

} // namespace tencast::debug
