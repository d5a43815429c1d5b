// Attention and RotaryEmbedding, spelled out in products and maps.
#include "import/onnx/Heads.h"
#include "import/onnx/LinearAttention.h"

namespace tencast::onnx {

Expected<Tensor> splitHeads(Node &node, const Tensor &x, StringRef headsAttribute) {
  TENCAST_CHECK(checkRank(x, 3, 4, "an input"));
  node.ignore(headsAttribute);
  if (x.getRank() == 4)
    return x;
  TENCAST_TRY(int64_t heads, node.getCount(headsAttribute, 0));
  TENCAST_TRY(Expr size, node.divide(x.getExtent(2), heads, "the width does not fill whole heads"));
  return node.transpose(node.reshape(x, {x.getExtent(0), x.getExtent(1), heads, size}),
                        {0, 2, 1, 3});
}

Tensor mergeHeads(Node &node, const Tensor &x) {
  if (node.getInput(0).getRank() == 4)
    return x;
  return node.reshape(node.transpose(x, {0, 2, 1, 3}),
                      {x.getExtent(0), x.getExtent(2), x.getExtent(1) * x.getExtent(3)});
}

Expected<Tensor> shareHeads(Node &node, Tensor x, const Tensor &query) {
  TENCAST_TRY(x, node.conform(x, replace(x.getShape(), 0, query.getExtent(0)), "a key or value"));
  TENCAST_TRY(Expr sharing, node.divide(query.getExtent(1), x.getExtent(1),
                                        "the query's heads do not fill whole groups"));
  if (sharing == 1)
    return x;
  return node.map(replace(x.getShape(), 1, query.getExtent(1)), [&](Point &at) {
    return at.read(x, {at[0], floorDiv(at[1], maximum(sharing, 1)), at[2], at[3]});
  });
}

Expected<Tensor> computeScores(Node &node, const Tensor &query, const Tensor &key) {
  auto scale = [&](const Tensor &x) {
    return node.map(x.getShape(), [&](Point &at) {
      return at.read(x) * (node.has("scale") ? Scalar(node.getFloat("scale", 1))
                                             : 1 / sqrt(at.index(query.getExtent(3), x.type)));
    });
  };
  // A scale that shrinks comes first and one that grows last, so that nothing overflows early.
  bool shrinks = std::abs(node.getFloat("scale", 1)) <= 1;
  Tensor rows = shrinks ? scale(node.widen(query)) : query;
  TENCAST_TRY(Tensor scores, node.matmul(rows, node.transpose(key, {0, 1, 3, 2})));
  return shrinks ? scores : scale(scores);
}

namespace {

class Attention {
public:
  explicit Attention(Node &node)
      : node(node), mask(node.getInput(3)), lengths(node.getInput(6)),
        isCausal(node.getFlag("is_causal")), leftWindow(node.getInt("left_window_size", -1)),
        rightWindow(node.getInt("right_window_size", -1)) {}

  Expected<Tensor> lower() {
    TENCAST_TRY(Tensor query, splitHeads(node, node.getInput(0), "q_num_heads"));
    TENCAST_TRY(Tensor key, prepareCache(query, 1, 4));
    TENCAST_TRY(Tensor value, prepareCache(query, 2, 5));
    if (node.getInput(4))
      pastLength = node.getInput(4).getExtent(2);
    TENCAST_TRY(Tensor scores, computeScores(node, query, key));
    TENCAST_TRY(Tensor weights, weigh(scores));
    TENCAST_TRY(Tensor y, node.matmul(weights, node.cast(value, weights.type)));
    return mergeHeads(node, node.cast(clearBlindQueries(y), query.type));
  }

private:
  /// Keys or values after those of the past, which is an output too, for each head of the query.
  Expected<Tensor> prepareCache(const Tensor &query, size_t input, size_t pastInput) {
    TENCAST_TRY(Tensor x, splitHeads(node, node.getInput(input), "kv_num_heads"));
    if (Tensor past = node.getInput(pastInput)) {
      TENCAST_CHECK(checkRank(past, 4, 4, "the past"));
      if (past.type != x.type)
        return makeError("the past has the type {0}, but must be {1}", getInfo(past.type).name,
                         getInfo(x.type).name);
      TENCAST_TRY(x, node.concat({past, x}, 2));
    }
    node.setOutput(input, x);
    return shareHeads(node, x, query);
  }

  /// Turns scores into weights, and sets the output that shows one of the steps.
  Expected<Tensor> weigh(Tensor scores) {
    TENCAST_TRY(int64_t shownStep, node.getCount("qk_matmul_output_mode", 0, 0));
    auto show = [&, step = 0](const Tensor &tensor) mutable {
      if (step++ == shownStep)
        node.setOutput(3, node.cast(tensor, node.getInput(0).type));
    };
    show(scores);
    if (double cap = node.getFloat("softcap", 0); cap > 0)
      scores = node.unary(scores, [&](Scalar x) { return tanh(x / cap) * cap; });
    show(scores);
    TENCAST_TRY(Tensor bias, getBias(scores));
    if (bias)
      scores = node.binary(scores, bias, std::plus());
    show(scores);

    TENCAST_TRY(ElementType precision, node.getType("softmax_precision", scores.type));
    Tensor precise = precision == ElementType::Float64 ? node.cast(scores, precision) : scores;
    Tensor weights = node.cast(node.softmax(precise, 3), scores.type);
    if (mask || lengths || leftWindow >= 0)
      bestBias = node.reduce(bias, 3, Reduction::Max);
    show(clearBlindQueries(weights));
    return weights;
  }

  /// A query that may see no key at all gets zeros.
  Tensor clearBlindQueries(const Tensor &rows) {
    if (!bestBias)
      return rows;
    return node.binary(rows, bestBias,
                       [](Scalar x, Scalar best) { return select(best == -infinity, 0, x); });
  }

  /// What is added to the scores: minus infinity where a key is hidden. Null if nothing is.
  Expected<Tensor> getBias(const Tensor &scores) {
    if (!mask && !lengths && !isCausal && leftWindow < 0 && rightWindow < 0)
      return Tensor();
    Exprs shape = {1, 1, scores.getExtent(2), scores.getExtent(3)};
    if (lengths) {
      shape[0] = scores.getExtent(0);
      TENCAST_TRY(lengths, node.conform(node.cast(lengths, ElementType::Int64), shape[0],
                                        "'nonpad_kv_seqlen'"));
    }
    Tensor additive = node.fill({}, scores.type, 0);
    if (mask) {
      TENCAST_TRY(additive, makeAdditive(scores));
      TENCAST_TRY(shape, node.broadcastShapes(shape, additive.getShape()));
    }
    return node.map(shape, [&](Point &at) {
      Scalar bias = at.read(additive);
      auto keepIf = [&](Scalar isVisible) { bias = select(isVisible, bias, -infinity); };
      Scalar key = at.index(at[3]);
      // How far the key lies ahead of the query, whose block ends where the keys do.
      Scalar lead = at.index(at[3] - at[2] - pastLength);
      if (lengths) {
        lead = lead - at.read(lengths, at[0]) + at.index(shape[2]);
        keepIf(key < at.read(lengths, at[0]));
      }
      if (isCausal || rightWindow >= 0)
        keepIf(lead <= at.index(isCausal ? 0 : rightWindow));
      if (leftWindow >= 0)
        keepIf(lead >= at.index(-leftWindow));
      return bias;
    });
  }

  /// The mask as a bias. Since opset 24 it may be short, and then hides the last keys.
  Expected<Tensor> makeAdditive(const Tensor &scores) {
    TENCAST_CHECK(checkRank(mask, 1, 4, "the mask"));
    Exprs shape(mask.getShape());
    if (node.getOpset() >= 24) {
      shape.back() = scores.getExtent(3);
      TENCAST_CHECK(node.require(shape.back() - mask.getShape().back(), "the mask is too long"));
    }
    Tensor additive = node.map(shape, [&](Point &at) {
      Exprs guards = graph::getBoundsGuards(at.getPosition(), mask.getShape());
      Scalar element = at.read(mask, at.getPosition(), guards);
      if (mask.type == ElementType::Bool)
        return select(element, at.constant(scores.type, 0), -infinity);
      return select(at.within(guards), element.to(scores.type), -infinity);
    });
    TENCAST_CHECK(node.requireBroadcastable(additive, scores.getShape(), "the mask"));
    return additive;
  }

  Node &node;
  Tensor mask;
  Tensor lengths;
  bool isCausal;
  int64_t leftWindow;
  int64_t rightWindow;
  Expr pastLength = 0;
  Tensor bestBias; ///< For each query, if one may see no key.
};

/// The cosines or sines in input `i`, as `[batch, length, half]`.
Expected<Tensor> getAngles(Node &node, size_t i, ArrayRef<Expr> shape) {
  Tensor table = node.getInput(i);
  if (Tensor positions = node.getInput(3)) {
    TENCAST_CHECK(checkRank(table, 2, 2, "a cache"));
    TENCAST_TRY(table, node.conform(table, {table.getExtent(0), shape[2]}, "a cache"));
    TENCAST_CHECK(node.requireBroadcastable(positions, shape.drop_back(), "'position_ids'"));
    node.assertIndices(positions, table.getExtent(0));
    positions = node.broadcast(positions, shape.drop_back());
    return node.map(shape, [&](Point &at) {
      Scalar row = at.wrap(at.read(positions, {at[0], at[1]}), table.getExtent(0));
      return at.gather(table, {0, at[2]}, 0, row);
    });
  }
  TENCAST_CHECK(node.requireBroadcastable(table, shape, "a cache"));
  return node.broadcast(table, shape);
}

Expected<Tensor> lowerRotaryEmbedding(Node &node) {
  TENCAST_TRY(Tensor x, splitHeads(node, node.getInput(0), "num_heads"));
  TENCAST_TRY(int64_t given, node.getCount("rotary_embedding_dim", 0, 0));
  Expr width = given == 0 ? x.getExtent(3) : given;
  TENCAST_CHECK(node.require({width - 2, x.getExtent(3) - width},
                             "'rotary_embedding_dim' does not fit in a head"));
  TENCAST_TRY(Expr half, node.divide(width, 2, "an odd number of elements cannot be rotated"));
  Exprs anglesShape = {x.getExtent(0), x.getExtent(2), half};
  TENCAST_TRY(Tensor cosines, getAngles(node, 1, anglesShape));
  TENCAST_TRY(Tensor sines, getAngles(node, 2, anglesShape));
  bool isInterleaved = node.getFlag("interleaved");
  ElementType type = getComputeType(x.type);

  Tensor rotated = node.map(replace(x.getShape(), 3, width), [&](Point &at) {
    Expr pair = isInterleaved ? floorDiv(at[3], 2) : mod(at[3], half);
    Expr side = isInterleaved ? mod(at[3], 2) : floorDiv(at[3], half);
    Expr partner = isInterleaved ? 2 * pair + 1 - side : pair + (1 - side) * half;
    Scalar own = at.read(x, at.getPosition()).to(type);
    Scalar other = at.read(x, replace(at.getPosition(), 3, partner)).to(type);
    Scalar cosine = at.read(cosines, {at[0], at[2], pair}).to(type);
    Scalar sine = at.read(sines, {at[0], at[2], pair}).to(type);
    return (own * cosine + select(at.within(side - 1), other, -other) * sine).to(x.type);
  });
  TENCAST_TRY(Tensor y,
              node.concat({rotated, node.sliceAxis(x, 3, width, x.getExtent(3) - width)}, 3));
  return mergeHeads(node, y);
}

} // namespace

Operators getAttentionOperators() {
  return {
      {"Attention", "f=f|a=fx", [](Node &node) { return Attention(node).lower(); }},
      {"LinearAttention", "f==|f==", lowerLinearAttention},
      {"RotaryEmbedding", "f==|x", lowerRotaryEmbedding},
  };
}

} // namespace tencast::onnx
