// The headers of a bundle. Users' programs depend on every name in them: docs/headers.md lists
// them.
#pragma once

#include "bundle/SymbolTable.h"

namespace tencast::bundle {

/// `--api`: whose conventions NAME.h follows.
enum class Api : uint8_t { Tencast, GlowStatic, GlowDynamic };

// Every size in `symbols` is bounded.

/// NAME.h
std::string formatHeader(const SymbolTable &symbols);
/// NAME.hpp
std::string formatClassHeader(const SymbolTable &symbols);

/// How the first line starts in the headers of a bundle called `name`, in every release.
std::string getBannerStart(llvm::StringRef name);
/// A header's first line.
std::string formatBanner(const SymbolTable &symbols);
/// A whole C header: the ABI, then `definitions`, then the declarations of what each bundle exports
/// and `more`.
std::string wrapHeader(const SymbolTable &symbols, llvm::StringRef definitions,
                       llvm::StringRef more);
/// A comment's text, as in `The input "x": float32 [1, seq]`.
std::string describePort(llvm::StringRef role, const Placeholder &port, bool isComplex = false);

} // namespace tencast::bundle
