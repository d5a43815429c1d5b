// ONNX Runtime's attention operators, as the standard Attention with a mask made for each.
#include "import/onnx/Heads.h"

#include "tencast.h"

namespace tencast::onnx {
namespace {

Error refuseInputs(Node &node, size_t first, size_t end) {
  for (size_t i = first; i < end; ++i)
    if (node.getInput(i))
      return makeError("input {0} is not supported", i);
  return Error::success();
}

/// For attributes of which only 0 is implemented.
Error refuseFlags(Node &node, ArrayRef<StringRef> names) {
  for (StringRef name : names)
    if (node.getFlag(name))
      return makeError("the attribute '{0}' is supported only as 0", name);
  return Error::success();
}

/// All have their heads split. `mask` and `bias` are added to the scores, and may be null.
Expected<Tensor> attend(Node &node, ArrayRef<Tensor> operands, Tensor mask, const Tensor &bias) {
  if (bias) {
    TENCAST_CHECK(checkRank(bias, 4, 4, "'attention_bias'"));
    TENCAST_TRY(mask, mask ? node.call("Add", {mask, node.cast(bias, mask.type)}) : bias);
    Exprs shape = replace(mask.getShape(), 3, operands[1].getExtent(2));
    TENCAST_TRY(mask, node.conform(mask, shape, "'attention_bias'"));
  }
  SmallVector<Node::Setting> settings{{"softcap"}};
  if (double scale = node.getFloat("scale", 0); scale != 0)
    settings.push_back({"scale", scale});
  TENCAST_TRY(Tensor y,
              node.call("Attention", {operands[0], operands[1], operands[2], mask}, settings));
  return mergeHeads(node, y);
}

/// Queries, keys and values that lie side by side along the last axis.
Expected<Tensors> unpack(Node &node, const Tensor &packed, ArrayRef<Expr> widths) {
  int64_t axis = packed.getRank() - 1;
  TENCAST_CHECK(node.requireEqual(packed.getExtent(axis), widths[0] + widths[1] + widths[2],
                                  "the widths of the query, the key and the value do not add up"));
  Tensors parts;
  Expr start = 0;
  for (const Expr &width : widths) {
    parts.push_back(node.sliceAxis(packed, axis, start, width));
    start += width;
  }
  return parts;
}

/// Attention and MultiHeadAttention, from their projections on.
class MaskedAttention {
public:
  MaskedAttention(Node &node, Tensors operands) : node(node), operands(std::move(operands)) {}

  /// Splits the heads, and puts the keys and values after those of the past, which may be null.
  Error prepare(ArrayRef<Tensor> past) {
    for (auto [index, operand] : llvm::enumerate(operands)) {
      TENCAST_TRY(operand, splitHeads(node, operand, "num_heads"));
      if (index > 0 && past[index - 1]) {
        TENCAST_TRY(operand,
                    node.call("Concat", {past[index - 1], operand}, {{"axis", int64_t(2)}}));
        pastLength = past[index - 1].getExtent(2);
      }
    }
    return Error::success();
  }

  const Tensor &getKeys() const { return operands[1]; }
  const Tensor &getValues() const { return operands[2]; }

  Expected<Tensor> lower(const Tensor &padding, const Tensor &bias) {
    TENCAST_TRY(Tensor mask, getMask(padding));
    return attend(node, operands, mask, bias);
  }

private:
  Expected<Tensor> getMask(const Tensor &padding) {
    double filler = node.getFloat("mask_filter_value", -10000);
    bool isCausal = node.getFlag("unidirectional");
    if (!padding && !isCausal)
      return Tensor();
    Expr queries = operands[0].getExtent(2);
    Expr keys = getKeys().getExtent(2);
    TENCAST_TRY(Tensor visible,
                padding ? getVisible(padding) : node.fill({1, 1, 1, keys}, ElementType::Bool, 1));
    Exprs shape = replace(visible.getShape(), 2, isCausal ? queries : visible.getExtent(2));
    return node.map(shape, [&](Point &at) {
      Scalar mask = select(at.read(visible), at.constant(operands[0].type, 0), filler);
      // ONNX Runtime hides nothing from the last query, even where there are more new keys.
      Expr surplus = maximum(keys - pastLength - queries, 0) * maximum(at[2] + 2 - queries, 0);
      Expr age = pastLength + at[2] + surplus - at[3];
      return isCausal ? select(at.within(age), mask, -infinity) : mask;
    });
  }

  /// As `bool[batch, 1, queries or 1, keys]`.
  Expected<Tensor> getVisible(Tensor padding) {
    Expr batch = operands[0].getExtent(0);
    Expr keys = getKeys().getExtent(2);
    TENCAST_CHECK(checkRank(padding, 1, 3, "the mask"));
    if (padding.getRank() > 1) {
      Expr rows = padding.getRank() == 3 ? operands[0].getExtent(2) : 1;
      TENCAST_TRY(padding, node.conform(padding,
                                        padding.getRank() == 3 ? Exprs{batch, rows, keys}
                                                               : Exprs{batch, keys},
                                        "the mask"));
      padding = node.reshape(padding, {batch, 1, rows, keys});
      return node.map(padding.getShape(), [&](Point &at) { return at.read(padding) > 0; });
    }
    // Where each row's keys end, and perhaps then where they start.
    bool hasStarts = padding.getExtent(0) == 2 * batch;
    TENCAST_TRY(padding, node.conform(padding, hasStarts ? 2 * batch : batch, "the mask"));
    return node.map({batch, 1, 1, keys}, [&](Point &at) {
      Scalar key = at.index(at[3], padding.type);
      Scalar isBeforeEnd = key < at.read(padding, at[0]);
      return hasStarts ? isBeforeEnd & (key >= at.read(padding, at[0] + batch)) : isBeforeEnd;
    });
  }

  Node &node;
  Tensors operands;
  Expr pastLength = 0;
};

Expected<Tensor> lowerAttention(Node &node) {
  TENCAST_CHECK(refuseFlags(node, {"do_rotary", "past_present_share_buffer"}));
  node.ignore({"rotary_embedding_dim"});
  TENCAST_CHECK(checkRank(node.getInput(0), 3, 3, "the input"));
  TENCAST_CHECK(checkRank(node.getInput(1), 2, 2, "the weights"));
  Ints sizes = node.getInts("qkv_hidden_sizes");
  if (!sizes.empty() && (sizes.size() != 3 || *llvm::min_element(sizes) < 1))
    return makeError("'qkv_hidden_sizes' must hold three positive numbers");
  Exprs widths = sizes.empty() ? Exprs(3, floorDiv(node.getInput(1).getExtent(1), 3))
                               : Exprs(sizes.begin(), sizes.end());
  // Three products, so that each can store its heads as the attention reads them.
  TENCAST_TRY(Tensors operands, unpack(node, node.getInput(1), widths));
  Tensors biases(3);
  if (Tensor bias = node.getInput(2)) {
    TENCAST_CHECK(checkRank(bias, 1, 1, "the bias"));
    TENCAST_TRY(biases, unpack(node, bias, widths));
  }
  for (auto [operand, bias] : llvm::zip_equal(operands, biases)) {
    TENCAST_TRY(operand, node.call("Gemm", {node.getInput(0), operand, bias}));
  }

  Tensors past(2);
  if (Tensor both = node.getInput(4)) {
    TENCAST_CHECK(checkRank(both, 5, 5, "the past"));
    TENCAST_CHECK(node.requireEqual(both.getExtent(0), 2, "the past must hold keys and values"));
    for (auto [index, half] : llvm::enumerate(past))
      half = node.squeeze(node.sliceAxis(both, 0, int64_t(index), 1), 0);
  }
  MaskedAttention attention(node, operands);
  TENCAST_CHECK(attention.prepare(past));
  if (attention.getKeys().getShape() == attention.getValues().getShape()) {
    auto lift = [&](const Tensor &x) { return node.reshape(x, join({{1}, x.getShape()})); };
    TENCAST_TRY(Tensor present,
                node.concat({lift(attention.getKeys()), lift(attention.getValues())}, 0));
    node.setOutput(1, present);
  }
  return attention.lower(node.getInput(3), node.getInput(5));
}

Expected<Tensor> lowerMultiHeadAttention(Node &node) {
  TENCAST_CHECK(refuseInputs(node, 8, 10));
  TENCAST_CHECK(checkRank(node.getInput(0), 3, 3, "the query"));
  if (!node.getInput(1) || !node.getInput(2))
    return makeError("a packed query, key or value is not supported");
  Tensors operands(node.getInputs().take_front(3));
  if (Tensor bias = node.getInput(3)) {
    TENCAST_CHECK(checkRank(bias, 1, 1, "the bias"));
    Expr width = operands[0].getExtent(2);
    TENCAST_TRY(Tensors biases, unpack(node, bias, {width, width, bias.getExtent(0) - 2 * width}));
    // Keys and values that come in heads are a cache, and already hold their bias.
    for (auto [operand, part] : llvm::zip_equal(operands, biases)) {
      if (operand.getRank() == 3) {
        TENCAST_TRY(operand, node.call("Add", {operand, part}));
      }
    }
  }
  MaskedAttention attention(node, operands);
  TENCAST_CHECK(attention.prepare({node.getInput(6), node.getInput(7)}));
  node.setOutput(1, attention.getKeys());
  node.setOutput(2, attention.getValues());
  return attention.lower(node.getInput(4), node.getInput(5));
}

Expected<Tensor> lowerMicrosoftRotaryEmbedding(Node &node) {
  TENCAST_CHECK(refuseFlags(node, {"is_packed_batching"}));
  node.ignore({"scale"}); // As ONNX Runtime does.
  Tensor x = node.getInput(0);
  Tensor cosines = node.getInput(2);
  TENCAST_CHECK(checkRank(x, 3, 4, "the input"));
  TENCAST_CHECK(checkRank(cosines, 2, 2, "a cache"));
  int64_t heads = node.getInt("num_heads", 0);
  if (heads == 0 && x.getRank() == 3)
    heads = floorDiv(x.getExtent(2), maximum(2 * cosines.getExtent(1), 1)).asConstant().value_or(0);
  Tensor positions = node.getInput(1);
  if (Tensor first = positions; first.getRank() < 2 && first.getElementCount() == 1)
    positions = node.map(x.getShape().end()[-2], [&](Point &at) {
      return at.readOnly(first) + at.index(at[0], first.type);
    });
  return node.call("RotaryEmbedding", {x, cosines, node.getInput(3), positions},
                   {{"num_heads", heads}, {"interleaved"}, {"rotary_embedding_dim"}});
}

/// Each row of the batch has a past of its own length, at the start of a cache that may be longer.
class GroupQueryAttention {
public:
  explicit GroupQueryAttention(Node &node) : node(node) {}

  Expected<Tensor> lower() {
    TENCAST_CHECK(refuseInputs(node, 11, 14));
    TENCAST_CHECK(refuseInputs(node, 16, 17));
    node.ignore({"qk_output"}); // It chooses what an output shows that is refused if it is used.
    TENCAST_CHECK(refuseFlags(node, {"sliding_window_cache", "kv_cache_bit_width"}));
    if (node.getInt("smooth_softmax", 0) == 1)
      return makeError("'smooth_softmax' is not supported");
    for (StringRef name : {"k_quant_type", "v_quant_type"})
      TENCAST_CHECK(node.getChoice(name, {"NONE"}).takeError());

    TENCAST_TRY(Tensors operands, getOperands());
    TENCAST_CHECK(findPast(operands[0].getExtent(0), operands[0].getExtent(2)));
    for (size_t index : {0, 1}) {
      TENCAST_TRY(operands[index], normalize(operands[index], index));
      TENCAST_TRY(operands[index], rotate(operands[index]));
    }
    for (size_t index : {1, 2}) {
      TENCAST_TRY(operands[index], updateCache(node.getInput(2 + index), operands[index]));
      node.setOutput(index, operands[index]);
    }
    // The cache's unused end takes no part.
    for (Tensor &cache : llvm::drop_begin(operands))
      cache = node.sliceAxis(cache, 2, 0, total);
    return attend(node, operands, getMask(operands[0]), node.getInput(10));
  }

private:
  Expected<Tensors> getOperands() {
    TENCAST_CHECK(checkRank(node.getInput(0), 3, 3, "the query"));
    Tensors operands(node.getInputs().take_front(3));
    if (bool(operands[1]) != bool(operands[2]))
      return makeError("the key and the value need each other");
    if (!operands[1]) {
      TENCAST_TRY(int64_t heads, node.getCount("num_heads", 0));
      TENCAST_TRY(int64_t shared, node.getCount("kv_num_heads", 0));
      Expr size = floorDiv(operands[0].getExtent(2), heads + 2 * shared);
      TENCAST_TRY(operands,
                  unpack(node, operands[0], {heads * size, shared * size, shared * size}));
    }
    for (auto [index, operand] : llvm::enumerate(operands)) {
      TENCAST_CHECK(checkRank(operand, 3, 3, "a key or value"));
      Exprs shape = replace(node.getInput(0).getShape(), 2, operand.getExtent(2));
      TENCAST_TRY(operand, node.conform(operand, shape, "a key or value"));
      TENCAST_TRY(operand, splitHeads(node, operand, index == 0 ? "num_heads" : "kv_num_heads"));
    }
    return operands;
  }

  /// A prompt is as long as the total and has no past, even in a row that it does not fill.
  Error findPast(const Expr &batch, const Expr &length) {
    TENCAST_TRY(total, node.getSize(node.getInput(6), "total_sequence_length"));
    TENCAST_CHECK(node.require(total - length, "'total_sequence_length' is below the query's"));
    Tensor last = node.getInput(5);
    TENCAST_CHECK(node.requireEqual(last.getElementCount(), batch,
                                    "'seqlens_k' needs an element for each row of the batch"));
    last = node.cast(node.reshape(last, batch), ElementType::Int64);
    promptGuard = length - total;
    past = node.map(batch, [&](Point &at) {
      return select(at.within(promptGuard), 0, at.read(last) + at.index(1 - length));
    });
    Expr room = node.getInput(3) && node.getInput(3).getRank() == 4
                    ? minimum(node.getInput(3).getExtent(2), total - length)
                    : 0;
    // A cache of a free length most likely holds just the past. It can then grow in place.
    if (Tensor cache = node.getInput(3); cache && cache.getRank() == 4 &&
                                         !cache.getExtent(2).isConstant() &&
                                         !node.getContext().isCareful()) {
      constexpr StringRef problem = "a cache of a free length must hold just each row's past";
      Expr held = cache.getExtent(2);
      TENCAST_CHECK(node.requireEqual(total, held + length, problem));
      node.assertEach(
          past, [&](Point &at, Scalar count) { return count == at.index(held); },
          TENCAST_BAD_DIMENSION, problem);
      past = node.map(batch, [&](Point &at) { return at.index(held); });
      total = held + length;
      appends = true;
      return Error::success();
    }
    node.assertEach(
        past, [&](Point &at, Scalar count) { return (count >= 0) & (count <= at.index(room)); },
        TENCAST_BAD_INDEX, "'seqlens_k' does not fit the past and the total length");
    return Error::success();
  }

  /// `index` is 0 for the query, and 1 for the key.
  Expected<Tensor> normalize(const Tensor &x, size_t index) {
    double epsilon = node.getFloat(index == 0 ? "q_norm_epsilon" : "k_norm_epsilon",
                                   float(node.getFloat("qk_norm_epsilon", 1e-6F)));
    Tensor scale = node.getInput(14 + index);
    return scale ? node.call("RMSNormalization", {x, scale}, {{"epsilon", epsilon}}) : x;
  }

  Expected<Tensor> rotate(const Tensor &x) {
    int64_t isInterleaved = node.getFlag("rotary_interleaved");
    if (!node.getFlag("do_rotary"))
      return x;
    Tensor cosines = node.getInput(7);
    if (!cosines || cosines.getRank() != 2 || !cosines.getExtent(1).isConstant())
      return makeError("'do_rotary' needs caches of rank 2, and of a fixed width");
    Exprs shape{x.getExtent(0), x.getExtent(2)};
    Tensor given = node.getInput(9);
    if (given) {
      TENCAST_TRY(given, node.conform(node.cast(given, past.type), shape, "'position_ids'"));
    }
    Tensor positions = node.map(shape, [&](Point &at) {
      if (!given)
        return at.read(past, at[0]) + at.index(at[1]);
      return select(at.within(promptGuard), at.readOnly(given) + at.index(at[1]), at.read(given));
    });
    return node.call("RotaryEmbedding", {x, cosines, node.getInput(8), positions},
                     {{"interleaved", isInterleaved},
                      {"rotary_embedding_dim", 2 * cosines.getExtent(1).getConstantTerm()}});
  }

  /// Each row's past, then its new tokens, then zeros.
  Expected<Tensor> updateCache(Tensor cache, const Tensor &tokens) {
    Expr held = 0;
    if (cache) {
      TENCAST_CHECK(checkRank(cache, 4, 4, "the past"));
      held = cache.getExtent(2);
      TENCAST_TRY(cache, node.conform(cache, replace(tokens.getShape(), 2, held), "the past"));
    }
    if (appends)
      return node.concat({cache, tokens}, 2);
    return node.map(replace(tokens.getShape(), 2, maximum(total, held)), [&](Point &at) {
      Scalar token = at.index(at[2]) - at.read(past, at[0]);
      Scalar fresh = select(token < at.index(tokens.getExtent(2)),
                            at.gather(tokens, at.getPosition(), 2, token), 0);
      return cache ? select(token < 0, at.read(cache, at.getPosition(), held - 1 - at[2]), fresh)
                   : fresh;
    });
  }

  Tensor getMask(const Tensor &query) {
    bool isCausal = node.getFlag("causal", true);
    int64_t window = node.getInt("local_window_size", -1);
    Tensor last = node.reshape(node.cast(node.getInput(5), past.type), past.getShape());
    return node.map({query.getExtent(0), 1, query.getExtent(2), total}, [&](Point &at) {
      Scalar age = at.read(past, at[0]) + at.index(at[2] - at[3]);
      Scalar isVisible = isCausal ? age >= 0 : at.index(at[3]) <= at.read(last, at[0]);
      if (window >= 0)
        isVisible = isVisible & (age < at.index(window));
      return select(isVisible, at.constant(query.type, 0), -infinity);
    });
  }

  Node &node;
  Expr total;           ///< Of the longest row, with its new tokens.
  Expr promptGuard;     ///< Not negative if this call is a prompt.
  Tensor past;          ///< `int64[batch]`: how many tokens each row had before.
  bool appends = false; ///< Whether each row's past is all of the cache.
};

} // namespace

Operators getMicrosoftAttentionOperators() {
  return {
      {"com.microsoft.Attention", "f=|=x==", lowerAttention},
      {"com.microsoft.GroupQueryAttention", "f=?=?=?=?xx|==x==ff==x",
       [](Node &node) { return GroupQueryAttention(node).lower(); }},
      {"com.microsoft.MultiHeadAttention", "f|===x===xx", lowerMultiHeadAttention},
      {"com.microsoft.RotaryEmbedding", "fx==", lowerMicrosoftRotaryEmbedding},
  };
}

} // namespace tencast::onnx
