// The sources that the build embeds so that the compiler can hand them out.
#pragma once

#include "llvm/ADT/StringRef.h"

namespace tencast::bundle {

extern const llvm::StringRef abiHeader;     ///< tencast.h
extern const llvm::StringRef poolHeader;    ///< tencast_pool.h
extern const llvm::StringRef poolSource;    ///< tencast_pool.c
extern const llvm::StringRef classTemplate; ///< Class.hpp.in
extern const llvm::StringRef cpuMembers;    ///< CpuMembers.hpp.in
extern const llvm::StringRef gpuMembers;    ///< GpuMembers.hpp.in
extern const llvm::StringRef esModule;      ///< EsModule.mjs.in
extern const llvm::StringRef esTypes;       ///< EsModule.d.mts.in

} // namespace tencast::bundle
