// The work of Unique, on the columns of a matrix.
#pragma once

#include "import/NodeBuilder.h"

namespace tencast::importer {

/// Lists of int64.
struct UniqueColumns {
  Tensor firsts;  ///< For each distinct column, where it first occurs.
  Tensor inverse; ///< For each column, which distinct one it is.
  Tensor counts;  ///< For each distinct column, how often it occurs.
};

/// They come as a dictionary sorts words, or unless `isSorted`, in the order of their `firsts`.
Expected<UniqueColumns> findUniqueColumns(NodeBuilder &node, const Tensor &matrix, bool isSorted);

} // namespace tencast::importer
