// How a back end describes an instruction that multiplies small matrices of narrow numbers.
#pragma once

#include "support/ElementType.h"

#include "llvm/TargetParser/Triple.h"

namespace tencast::codegen {

/// `sums[column] += lhs[k] * rhs[k, column]`, for each `k` below `depth`.
///
/// The sums are one vector, with a column in each lane. `depth` neighbours along `k` are a *group*,
/// and lie side by side in memory. `rhs` holds the group of each column in turn.
struct MatrixInstruction {
  /// How it takes `lhs`, and holds its sums.
  enum Form : uint8_t {
    /// `lhs` holds the same group in every lane.
    Repeated,
    /// The same, but the instruction can pick that group from any lane of a register.
    ByElement,
    /// `lhs` holds the groups of two rows, and `rhs` those of two columns. The sums are a square,
    /// so two instructions serve two rows of `columns`.
    RowPairs,
    /// A plain multiplication gives products of 16 bits. The intrinsic takes those in place of the
    /// two factors, and adds each column's pair in 32 bits.
    LongProducts,
    /// The same, but two steps' products are first added in 16 bits. No weight may be -128.
    LongProductPairs,
    /// By element, with sums in float16, which must soon be added to those in float32.
    HalfSums,
  };

  llvm::StringLiteral name; ///< Unique. A schedule chooses the instruction by it.
  llvm::Triple::ArchType architecture;
  llvm::StringLiteral feature; ///< LLVM's "+name".
  int64_t columns;
  int64_t depth;
  ElementType lhs;
  ElementType rhs;
  /// Whether the intrinsic takes the sums so far, before the two factors. If not, an integer
  /// addition follows it.
  bool accumulates;
  llvm::StringLiteral intrinsic;
  /// If not empty, `intrinsic` only adds pairs of products, in 16 bits, where they may saturate.
  /// This one multiplies those by a factor, and adds pairs of them in 32 bits.
  llvm::StringLiteral widening = "";
  Form form = Repeated;

  bool maySaturate() const { return !widening.empty(); }
  bool hasLongProducts() const { return form == LongProducts || form == LongProductPairs; }
  int64_t getSumBytes() const { return form == HalfSums ? 2 : 4; }
};

} // namespace tencast::codegen
