// What an importer or a pass can tell a back end about a scatter.
#pragma once

#include "llvm/ADT/StringRef.h"

namespace tencast::graph {

/// A unit attribute. Data decide which of the scatter's indices name no row, and many may not.
constexpr llvm::StringLiteral filtersAttribute = "graph.filters";

/// A unit attribute. Each row is named by exactly one of the scatter's indices.
constexpr llvm::StringLiteral namesRowsOnceAttribute = "graph.names_rows_once";

/// A unit attribute. In every call of the scatter's kernel, the result lies in the base's memory.
constexpr llvm::StringLiteral overwritesBaseAttribute = "graph.overwrites_base";

} // namespace tencast::graph
