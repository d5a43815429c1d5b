// Dots and convolutions described alike, as sums of products over one box of indices.
#pragma once

#include "graph/Graph.h"

namespace tencast::graph {

/// `result[batch, rows, column] = sum over (taps, depth) of lhs * rhs`. The axes of the box are in
/// the order batch, rows, taps, depth, column. A convolution's groups are its batch, and its
/// images and output pixels are its rows.
struct Contraction {
  /// `op` is a DotOp or a ConvOp, or an AttendOp, which counts as the dot of its operands.
  explicit Contraction(Operation *op);

  Exprs batch;
  Exprs rows;
  Exprs taps;
  Expr depth;
  Expr columns;

  /// Over the indices of the box.
  Exprs lhsPosition;
  Exprs lhsGuards; ///< Where one is negative, `lhs` counts as zero.
  Exprs rhsPosition;
  Exprs resultPosition;

  /// Each output channel depends on one input channel. Then the columns are all the channels, and
  /// there is no batch.
  bool isDepthwise = false;

  /// The axes that are summed over: the taps, then the depth.
  Exprs getSummedExtents() const;
  int64_t getDepthAxis() const { return std::ssize(batch) + std::ssize(rows) + std::ssize(taps); }
  int64_t getColumnAxis() const { return getDepthAxis() + 1; }
};

/// A convolution with fewer input channels than this counts as a network's first layer.
constexpr int64_t minHiddenChannels = 8;

/// Whether the op is a depthwise convolution or a first layer. At each tap, these sum so few
/// channels that neither narrow numbers nor a test for padding would pay.
bool isShallowConv(Operation *op);

/// Gives the convolution an input with its padding in it, and returns that.
Value padInMemory(ConvOp conv);

/// An attribute of the convolutions that together do a transposed one. A calibration profile knows
/// them as one layer. The first has that layer's number of weights, and the others have 0.
constexpr llvm::StringLiteral layerWeightsAttribute = "graph.layer_weights";

inline bool isContraction(Operation *op) { return llvm::isa_and_present<DotOp, ConvOp>(op); }

} // namespace tencast::graph
