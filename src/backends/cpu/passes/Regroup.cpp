// Pads the depth of a dot, and folds a convolution's lines into its depth.
#include "backends/cpu/passes/Regroup.h"

#include "graph/Contraction.h"
#include "graph/Maps.h"

namespace tencast::cpu {

using namespace graph;

namespace {

/// A tap with no more steps than this takes longer to find than to sum.
constexpr int64_t maxStepsOfShortTap = 8;

Expr roundUpTo(const Expr &count, int64_t group) { return ceilDiv(count, group) * group; }

/// A view that is zero wherever `locate` leads out of the tensor.
Value viewWithZeros(Builder &builder, Value tensor, ArrayRef<Expr> shape,
                    llvm::function_ref<Exprs(Exprs)> locate) {
  return builder.map(shape, [&](Body &body) {
    Exprs at = locate(body.getPosition());
    return body.read(tensor, at, getBoundsGuards(at, getShape(tensor)));
  });
}

/// Whether an image's lines lie in memory one channel at a time, as a model's input does.
bool isPlanar(Value image) {
  ReadOp view = getViewRead(image.getDefiningOp());
  return view && getDenseOffset(view).getStride(getTensorType(image).getRank() - 2) == Expr(1);
}

/// Whether the taps along a line read one run of memory.
bool hasAdjacentTaps(Operation *contraction) {
  auto conv = dyn_cast<ConvOp>(contraction);
  return conv && conv.getGroups() == 1 && conv.getDilations().back() == 1;
}

class Regrouper {
public:
  using Store = llvm::function_ref<Value(Value)>;
  using Widen = llvm::function_ref<Value(Body &, Value)>;

  Regrouper(Operation *op, int64_t group, Store store, Widen widen)
      : op(op), builder(op), shape(op), group(group), store(store), widen(widen) {}

  /// Each of a convolution's groups gets zeros of its own.
  void padDepth() {
    auto same = [](Exprs at) { return at; };
    Value input = op->getOperand(0);
    Expr depth = roundUpTo(shape.depth, group);
    Exprs padded(getShape(input));
    padded.back() = depth * (isa<ConvOp>(op) ? shape.batch.front() : 1);
    Value numbers = builder.map(padded, [&](Body &body) {
      Exprs at = body.getPosition();
      Expr k = padded.back() == depth ? at.back() : mod(at.back(), depth);
      at.back() = padded.back() == depth ? k : floorDiv(at.back(), depth) * shape.depth + k;
      return body.read(input, at, getBoundsGuards(k, shape.depth));
    });
    setInput(numbers, padded, same);
    setWeights(depth, same);
  }

  /// The depth becomes all the channels of all the taps along a line.
  void joinPixels(ConvOp conv) {
    Expr depth = roundUpTo(shape.taps.back() * shape.depth, group);
    int64_t stride = conv.getStrides().back();
    Value padded = pad(conv, ceilDiv(depth, shape.depth));
    Exprs windows(getShape(padded).drop_back(2));
    windows.append({shape.rows.back(), depth});
    auto split = [&](Exprs at, int64_t step) {
      at.end()[-2] = at.end()[-2] * step + floorDiv(at.back(), shape.depth);
      at.back() = mod(at.back(), shape.depth);
      return at;
    };
    setInput(padded, windows, [&](const Exprs &at) { return split(at, stride); });
    setWeights({1, depth}, [&](Exprs at) {
      Expr column = at.pop_back_val();
      at = split(at, 1);
      at.push_back(column);
      return at;
    });
    setWindow(conv, 1);
  }

  /// The depth becomes the taps along a line, and the channels take their place. So the image
  /// needs no transposition.
  void swapChannelsAndTaps(ConvOp conv) {
    Expr depth = roundUpTo(shape.taps.back(), group);
    int64_t stride = conv.getStrides().back();
    Value padded = pad(conv, depth);
    auto order = llvm::to_vector(llvm::seq(getTensorType(padded).getRank()));
    std::rotate(order.begin() + 1, order.end() - 1, order.end());
    Exprs windows(getShape(padded).drop_back(2));
    windows.append({shape.rows.back() * shape.depth, depth});
    setInput(builder.transpose(padded, order), windows, [&](Exprs at) {
      Expr place = at.end()[-2];
      at.end()[-2] = floorDiv(place, shape.depth) * stride + at.back();
      at.back() = mod(place, shape.depth);
      return permute(at, order);
    });
    setWeights({shape.depth, depth}, [](Exprs at) {
      std::swap(at.end()[-3], at.end()[-2]);
      return at;
    });
    setWindow(conv, shape.depth.getConstantTerm());
  }

private:
  /// The input with its padding, for windows that are `reach` pixels wide.
  Value pad(ConvOp conv, const Expr &reach) {
    Exprs padded(getShape(conv.getInput()));
    for (auto [axis, taps] : llvm::enumerate(shape.taps)) {
      Expr window =
          axis + 1 == shape.taps.size() ? reach : (taps - 1) * conv.getDilations()[axis] + 1;
      padded[axis + 1] = maximum(shape.rows[axis + 1] - 1, 0) * conv.getStrides()[axis] + window;
    }
    return viewWithZeros(builder, conv.getInput(), padded, [&](Exprs at) {
      for (auto [axis, padding] : llvm::enumerate(conv.getPadding()))
        at[axis + 1] += -padding;
      return at;
    });
  }

  void setInput(Value numbers, ArrayRef<Expr> extents, llvm::function_ref<Exprs(Exprs)> locate) {
    Value stored = store(numbers);
    op->setOperand(0, builder.map(extents, [&](Body &body) {
      return widen(body, body.read(stored, locate(body.getPosition())));
    }));
  }

  /// `summed` replaces the extents before the columns.
  void setWeights(ArrayRef<Expr> summed, llvm::function_ref<Exprs(Exprs)> locate) {
    Exprs extents(getShape(op->getOperand(1)));
    llvm::copy(summed, extents.end() - 1 - summed.size());
    op->setOperand(1, viewWithZeros(builder, op->getOperand(1), extents, locate));
  }

  void setWindow(ConvOp conv, int64_t strideAlongLine) {
    SmallVector<int64_t> strides(conv.getStrides());
    strides.back() = strideAlongLine;
    conv.setStrides(strides);
    conv.setPadding(Exprs(strides.size(), 0));
  }

  Operation *op;
  Builder builder;
  Contraction shape; ///< As it was.
  int64_t group;
  Store store;
  Widen widen;
};

} // namespace

bool needsRegrouping(Operation *contraction, int64_t group) {
  Contraction shape(contraction);
  return mod(shape.depth, group) != 0 ||
         (hasAdjacentTaps(contraction) && shape.taps.back() != 1 &&
          provablyLess(shape.depth, maxStepsOfShortTap * group + 1));
}

void regroup(Operation *contraction, int64_t group, llvm::function_ref<Value(Value)> store,
             llvm::function_ref<Value(Body &, Value)> widen) {
  Regrouper regrouper(contraction, group, store, widen);
  if (!hasAdjacentTaps(contraction))
    return regrouper.padDepth();
  auto conv = cast<ConvOp>(contraction);
  // More than half of each group must be in use.
  int64_t taps = Contraction(conv).taps.back().getConstantTerm();
  if (isShallowConv(conv) && isPlanar(conv.getInput()) && 2 * taps > group)
    return regrouper.swapChannelsAndTaps(conv);
  regrouper.joinPixels(conv);
}

} // namespace tencast::cpu
