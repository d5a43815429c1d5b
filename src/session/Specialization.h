// What the JIT fixes of a model when the code for all sizes and values cannot serve a call. It is
// as little as may help, so that the new code serves later calls too.
#pragma once

#include "session/Binding.h"

#include <set>

namespace tencast::session {

/// New ranges for some dimensions.
using Ranges = std::vector<Dimension>;

/// Fixes the dimensions for which `isWanted` holds, or all if it is null.
Ranges fixDims(const Signature &signature, const Dims &dims,
               llvm::function_ref<bool(const Dimension &, int64_t)> isWanted);

/// For an import that asked for `names` to be fixed, or for any. It often needs to know only
/// whether a named one is 1.
Ranges narrowForImport(const Signature &signature, const Dims &dims,
                       const std::set<std::string> &names);

/// The usual cause of a failed check is an extent of 1 that repeats. Fixes those of the condition,
/// if it is known.
Ranges fixUnitDims(const Signature &signature, const Dims &dims,
                   const std::optional<Expr> &condition);

ImportOptions withRanges(ImportOptions shapes, const Ranges &ranges);

/// If `error` says that an import needs the values of some inputs, puts their names into `names`
/// and consumes it. Returns any other error.
Error takeNeededInputs(Error error, std::vector<std::string> &names);

/// The inputs that may hold sizes: signed integers that are scalars or short lists.
std::vector<std::string> findSizeInputs(const Signature &signature, const Binding &binding);

/// `shapes`, with the named ones of the bound feeds copied as constants.
Expected<ImportOptions> withValues(ImportOptions shapes, llvm::ArrayRef<std::string> names,
                                   llvm::ArrayRef<Feed> feeds);
std::vector<Feed> withoutNamed(llvm::ArrayRef<Feed> feeds, llvm::ArrayRef<std::string> names);

} // namespace tencast::session
