// A loop over the tokens that carries a matrix for each head: [batch, head, key size, value size].
#include "import/onnx/LinearAttention.h"

namespace tencast::onnx {
namespace {

constexpr ElementType sumType = ElementType::Float32;

class LinearAttention {
public:
  explicit LinearAttention(Node &node) : node(node) {}

  Expected<Tensor> lower() {
    node.ignore({"chunk_size"});
    TENCAST_CHECK(readSequences());
    TENCAST_CHECK(readGates());
    Tensor past = node.getInput(3);
    ElementType type = node.getInput(0).type;
    ElementType stateType = past ? past.type : type;
    TENCAST_TRY(Tensor initial,
                past ? node.conform(node.cast(past, sumType), stateShape, "'past_state'")
                     : node.fill(stateShape, sumType, 0));

    bool keepsStates = node.getOutputs().size() > 2;
    auto step = [&](const Expr &token, ArrayRef<Tensor> carried) -> Expected<Iteration> {
      Tensor state = update(carried[0], token);
      Iteration iteration{{state}, {recall(state, query, outputHeads, token)}, {}};
      if (keepsStates)
        iteration.slices.push_back(node.cast(state, stateType));
      return iteration;
    };
    TENCAST_TRY(Tensors results, node.loop(query.getExtent(1), {}, initial, step));
    node.setOutput(1, node.cast(results[0], stateType));
    if (keepsStates)
      node.setOutput(2, node.transpose(results[2], {1, 0, 2, 3, 4}));

    double scale = node.getFloat("scale", 0);
    Exprs shape = {query.getExtent(0), query.getExtent(1), outputHeads, stateShape[3]};
    Tensor y = node.map(shape, [&](Point &at) {
      Scalar sum = at.read(results[1], {at[1], at[0], at[2], 0, at[3]});
      return (scale != 0 ? sum * scale : sum / sqrt(at.index(stateShape[2], sumType))).to(type);
    });
    return node.reshape(y, {shape[0], shape[1], shape[2] * shape[3]});
  }

private:
  /// Input `i`, which must be `[batch, length, heads * size]`, as `[batch, length, heads, size]`.
  Expected<Tensor> splitHeads(size_t i, int64_t heads, const Expr &size, StringRef what) {
    ArrayRef<Expr> tokens = node.getInput(0).getShape().take_front(2);
    TENCAST_TRY(Tensor x, node.conform(node.getInput(i), join({tokens, size * heads}), what));
    return node.reshape(node.cast(x, sumType), join({tokens, {heads, size}}));
  }

  Expected<Expr> getHeadSize(size_t i, int64_t heads, StringRef what) {
    TENCAST_CHECK(checkRank(node.getInput(i), 3, 3, what));
    Expr width = node.getInput(i).getExtent(2);
    TENCAST_CHECK(node.require(width - 1, what + " has empty heads"));
    return node.divide(width, heads, "the width of " + what + " does not fill whole heads");
  }

  Error readSequences() {
    TENCAST_TRY(int64_t queryHeads, node.getCount("q_num_heads", 0));
    TENCAST_TRY(int64_t keyHeads, node.getCount("kv_num_heads", 0));
    TENCAST_TRY(int64_t givenHeads, node.getCount("v_num_heads", 0, 0));
    if (queryHeads % keyHeads != 0 ||
        (givenHeads != 0 && (queryHeads != keyHeads || givenHeads % keyHeads != 0)))
      return makeError("only one of 'q_num_heads' and 'v_num_heads' may differ from "
                       "'kv_num_heads', and it must be a multiple");
    heads = givenHeads != 0 ? givenHeads : keyHeads;
    outputHeads = std::max(heads, queryHeads);
    TENCAST_TRY(Expr keySize, getHeadSize(0, queryHeads, "the query"));
    TENCAST_TRY(Expr valueSize, getHeadSize(2, heads, "the value"));
    TENCAST_TRY(query, splitHeads(0, queryHeads, keySize, "the query"));
    TENCAST_TRY(key, splitHeads(1, keyHeads, keySize, "the key"));
    TENCAST_TRY(value, splitHeads(2, heads, valueSize, "the value"));
    stateShape = {query.getExtent(0), heads, keySize, valueSize};
    return checkShape(replace(stateShape, 1, outputHeads));
  }

  Error readGates() {
    TENCAST_TRY(StringRef rule,
                node.getChoice("update_rule", {"gated_delta", "linear", "gated", "delta"}));
    if (rule.contains("gated") != bool(node.getInput(4)) ||
        rule.contains("delta") != bool(node.getInput(5)))
      return makeError("the rule '{0}' does not fit the inputs: only a gated one takes 'decay', "
                       "and only a delta one 'beta'",
                       rule);
    for (const Tensor &gate : {node.getInput(4), node.getInput(5)}) {
      if (gate)
        TENCAST_CHECK(checkRank(gate, 3, 3, "a gate"));
      if (gate && !gate.getExtent(2).isConstant())
        return needsFixedDims("the width of a gate must be constant, to tell what shares it");
    }
    if (Tensor given = node.getInput(4)) {
      TENCAST_TRY(decay,
                  splitHeads(4, heads, given.getExtent(2) == heads ? 1 : stateShape[2], "'decay'"));
      decay = node.unary(decay, [](Scalar x) { return exp(x); });
    }
    if (Tensor given = node.getInput(5)) {
      TENCAST_TRY(beta, splitHeads(5, given.getExtent(2) == 1 ? 1 : heads, 1, "'beta'"));
    }
    return Error::success();
  }

  /// Which of `count` heads serves the head at `at`, if there are `total` of those.
  static Expr share(Point &at, const Expr &count, int64_t total) {
    return floorDiv(at[1], total / count.getConstantTerm());
  }

  /// The element of a token's vector that goes with the row at `at` of one of `total` matrices.
  static Scalar readForRow(Point &at, const Tensor &sequence, const Expr &token, int64_t total) {
    return at.read(sequence, {at[0], token, share(at, sequence.getExtent(2), total),
                              sequence.getExtent(3) == 1 ? 0 : at[2]});
  }

  /// A token's query or key times the state: `[batch, total, 1, value size]`.
  Tensor recall(const Tensor &state, const Tensor &sequence, int64_t total, const Expr &token) {
    Tensor terms = node.map(replace(stateShape, 1, total), [&](Point &at) {
      Scalar weight = readForRow(at, sequence, token, total);
      return weight * at.read(state, {at[0], share(at, heads, total), at[2], at[3]});
    });
    return node.reduce(terms, 2, Reduction::Sum);
  }

  Tensor update(Tensor state, const Expr &token) {
    if (decay)
      state = node.map(stateShape, [&](Point &at) {
        Scalar element = at.read(state);
        return element * readForRow(at, decay, token, heads);
      });
    Tensor known = beta ? recall(state, key, heads, token) : Tensor();
    return node.map(stateShape, [&](Point &at) {
      Scalar change = at.read(value, {at[0], token, at[1], at[3]});
      if (beta) {
        change = change - at.read(known);
        change = change * readForRow(at, beta, token, heads);
      }
      change = change * readForRow(at, key, token, heads);
      return at.read(state) + change;
    });
  }

  Node &node;
  Tensor query;
  Tensor key;
  Tensor value;
  Tensor decay;
  Tensor beta;
  int64_t heads = 1; ///< Of the state.
  int64_t outputHeads = 1;
  Exprs stateShape;
};

} // namespace

Expected<Tensor> lowerLinearAttention(Node &node) { return LinearAttention(node).lower(); }

} // namespace tencast::onnx
