// The model of a CPU that the cost model reads: its caches, its memory and its instructions.
#pragma once

#include "codegen/MatrixInstruction.h"
#include "codegen/math/ExpandMath.h"
#include "llvm/Target.h"

#include "llvm/ADT/SmallVector.h"

namespace tencast::cpu {

using codegen::MatrixInstruction;

constexpr int64_t cacheLineBytes = 64;
/// Two FMA units with a latency of four cycles need this many independent sums.
constexpr int64_t sumsInFlight = 8;

/// The sizes are the small end of what such CPUs have, and never this machine's: the same options
/// must give the same bundle.
struct Machine : Target {
  explicit Machine(const Target &target);

  /// The fastest instruction for weights of this type, or null. Only a caller that keeps its sums
  /// small may allow one that can saturate.
  const MatrixInstruction *findInstruction(ElementType rhs, bool maySaturate = false) const;

  /// A CPU with no vectors has little memory, a small stack, and seldom a cache.
  bool isSmall() const { return vectorBytes < 16; }

  /// Helium is a small CPU's, but has vectors that integer products use. Otherwise `vectorBytes`.
  int64_t integerVectorBytes;
  int64_t l1Bytes; ///< The data cache of one core.
  int64_t l2Bytes;
  /// The FMAs that a core does while one vector arrives from memory.
  int64_t memoryCost;
  /// The same for a vector that is written to the last cache, and read back.
  int64_t lastCacheCost;
  /// From how many pages at once a core reads memory fastest.
  int64_t memoryStreams;
  /// Whether it has as many vector units again as it has multipliers, for all other work.
  bool hasSpareVectorUnits;
  /// Whether an FMA can take its scalar from any lane of a register, so that nothing is broadcast.
  bool multipliesByElement;
  /// Whether an engine compiles the code again, and may put all of a loop's loads before its
  /// arithmetic. Cranelift does, and so does the V8 of Node 20.
  bool loadsFirst;
  /// Those that the CPU has, and that fill its vectors.
  llvm::SmallVector<const MatrixInstruction *> instructions;
};

/// Of any CPU. Null if there is none of that name.
const MatrixInstruction *getInstruction(llvm::StringRef name);

codegen::MathInstructions getMathInstructions(const Target &target);

} // namespace tencast::cpu
