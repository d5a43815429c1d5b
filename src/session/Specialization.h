// Choosing which dimensions or input values to compile in, when the general code cannot serve a
// call. As few as possible are fixed, so that the new code serves later calls too.
#pragma once

#include "session/Binding.h"

#include <set>

namespace tencast::session {

/// New ranges for some dimensions.
using Ranges = std::vector<Dimension>;

/// Fixes the dimensions for which `isWanted` holds, or all if it is null.
Ranges fixDims(const Signature &signature, const Dims &dims,
               llvm::function_ref<bool(const Dimension &, int64_t)> isWanted);

/// For an import that failed because the dimensions `names` are free. It often needs to know only
/// whether one is 1, so a larger one stays free, from 2 up. With no names, all are fixed.
Ranges narrowForImport(const Signature &signature, const Dims &dims,
                       const std::set<std::string> &names);

/// A size assumption most often breaks because an extent of 1 is broadcast. This fixes the
/// dimensions that are at most 1: those in `condition`, or all if it is unknown.
Ranges fixUnitDims(const Signature &signature, const Dims &dims,
                   const std::optional<Expr> &condition);

ImportOptions withRanges(ImportOptions importOptions, const Ranges &ranges);

/// If `error` says that an import needs the values of some inputs, puts their names into `names`
/// and consumes it. Returns any other error.
Error takeNeededInputs(Error error, std::vector<std::string> &names);

/// The inputs that may hold sizes: signed integers that are scalars or short lists.
std::vector<std::string> findSizeInputs(const Signature &signature, const Binding &binding);

/// Returns `importOptions` with a copy of each feed in `names` as a constant.
Expected<ImportOptions> withValues(ImportOptions importOptions, llvm::ArrayRef<std::string> names,
                                   llvm::ArrayRef<Feed> feeds);
std::vector<Feed> withoutNamed(llvm::ArrayRef<Feed> feeds, llvm::ArrayRef<std::string> names);

} // namespace tencast::session
