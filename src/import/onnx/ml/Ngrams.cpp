// The pool's n-grams form a trie, with one table of keys for each depth. Every start in a row goes
// down it at once, so the work follows the number of tokens, and not the size of the pool.
#include "import/onnx/ml/Ngrams.h"

#include "import/Constants.h"
#include "import/Ordering.h"
#include "import/onnx/ml/Keys.h"
#include "import/onnx/ml/Scores.h"

namespace tencast::onnx {
namespace {

/// Each depth of the trie is code of its own.
constexpr int64_t maxGramLength = 256;

/// The nodes at one depth of the trie.
struct TrieLevel {
  Ints keys;   ///< At the first depth the token, and below it `getChildKey`.
  Ints ngrams; ///< The number in the pool of the n-gram that ends here, or -1.
  std::unordered_map<int64_t, int64_t> nodes;

  int64_t add(int64_t key) {
    auto [node, isNew] = nodes.try_emplace(key, std::ssize(keys));
    if (isNew) {
      keys.push_back(key);
      ngrams.push_back(-1);
    }
    return node->second;
  }
};

struct Trie {
  /// The first has every token of the pool, so a token's number is that of its node there.
  std::vector<TrieLevel> levels;
  Ints columns;                ///< For each n-gram of the pool: where it is counted.
  SmallVector<double> weights; ///< And what each time adds there.
  int64_t width = 0;           ///< Of the result.
  bool countsOnce = false;

  /// `findKeys` gives an unknown token, or parent, the next number, which makes no child's key.
  int64_t getRadix() const { return std::ssize(levels[0].keys) + 1; }
  int64_t getChildKey(int64_t parent, int64_t token) const { return parent * getRadix() + token; }
};

Expected<Trie> readPool(Node &node, int64_t shortest, int64_t longest) {
  TENCAST_TRY(StringRef mode, node.getChoice("mode", {"TF", "IDF", "TFIDF"}));
  TENCAST_TRY(Labels pool, Labels::read(node, "pool_int64s", "pool_strings"));
  if (pool.size() == 0 || pool.areStrings != node.holdsStrings(0))
    return makeError("its input needs the attribute '{0}'",
                     node.holdsStrings(0) ? "pool_strings" : "pool_int64s");
  Ints starts = node.getInts("ngram_counts");
  starts.push_back(pool.size());
  if (starts.front() < 0 || !llvm::is_sorted(starts) || std::ssize(starts) <= longest)
    return makeError("'ngram_counts' must say where in the pool the n-grams of each length up to "
                     "{0} start",
                     longest);
  Ints columns = node.getInts("ngram_indexes");
  if (columns.empty() || !llvm::all_of(columns, llvm::isUInt<30>))
    return makeError("'ngram_indexes' must list columns of the output");

  SmallVector<double> weights = node.getFloats("weights");
  if (!weights.empty() && weights.size() != columns.size())
    return makeError("'weights' has {0} numbers, but 'ngram_indexes' has {1}", weights.size(),
                     columns.size());
  if (weights.empty() || mode == "TF")
    weights.assign(columns.size(), 1);

  Trie trie{std::vector<TrieLevel>(longest), columns, weights, *llvm::max_element(columns) + 1,
            /*countsOnce=*/mode == "IDF"};
  for (int64_t token : pool.values)
    trie.levels[0].add(token);
  int64_t ngram = 0;
  for (int64_t length = 1; length <= longest; ++length) {
    int64_t tokens = starts[length] - starts[length - 1];
    if (tokens % length != 0 || ngram + tokens / length > std::ssize(columns))
      return makeError("the pool's {0} tokens for {1}-grams do not fit 'ngram_counts' and "
                       "'ngram_indexes'",
                       tokens, length);
    for (int64_t start = starts[length - 1]; start < starts[length]; start += length, ++ngram) {
      if (length < shortest)
        continue;
      auto getToken = [&](int64_t depth) { return trie.levels[0].add(pool.values[start + depth]); };
      int64_t last = getToken(0);
      for (int64_t depth = 1; depth < length; ++depth)
        last = trie.levels[depth].add(trie.getChildKey(last, getToken(depth)));
      if (std::exchange(trie.levels[length - 1].ngrams[last], ngram) >= 0)
        return makeError("the pool lists a {0}-gram twice", length);
    }
  }
  return trie;
}

/// Lists of the places in the flattened result that n-grams add to, or -1, and of what they add.
struct NgramHits {
  Tensors places;
  Tensors weights;
};

/// Adds the n-grams that end at `nodes`, which is `[rows, skips, starts]`.
void addHits(TensorBuilder &e, NgramHits &hits, const Tensor &nodes, const Trie &trie,
             const TrieLevel &level) {
  Ints columns;
  SmallVector<double> weights;
  Ints ngrams = level.ngrams;
  ngrams.push_back(-1); // For a key that is no node's.
  for (int64_t ngram : ngrams) {
    columns.push_back(ngram < 0 ? -1 : trie.columns[ngram]);
    weights.push_back(ngram < 0 ? 0 : trie.weights[ngram]);
  }
  Tensor table = makeConstant<int32_t>(e, columns);
  Tensor places = e.map(nodes.getShape(), [&](Point &at) {
    Scalar column = at.gather(table, Expr(0), 0, at.read(nodes)).to(ElementType::Int64);
    Scalar place = at.index(at[0] * trie.width) + column;
    return select(column < 0, column, place);
  });
  hits.places.push_back(flatten(e, places));
  hits.weights.push_back(take(e, makeConstant<float>(e, weights), 0, flatten(e, nodes)));
}

Expected<Tensor> countNgrams(TensorBuilder &e, const Tensor &x, const Trie &trie, int64_t shortest,
                             int64_t maxSkip) {
  const Expr &rows = x.getExtent(0);
  const Expr &length = x.getExtent(1);
  Tensor tokens = findKeys(e, x, trie.levels[0].keys, Repeats::First);
  // A single token skips nothing, so it is counted once.
  Tensor nodes = e.reshape(tokens, {rows, 1, length});
  Exprs shape = {rows, minimum(length, maxSkip + 1), length};
  NgramHits hits;
  for (int64_t depth : llvm::seq(std::ssize(trie.levels))) {
    const TrieLevel &level = trie.levels[depth];
    if (depth > 0) {
      Tensor keys = e.map(shape, [&](Point &at) {
        Scalar unknown = at.constant(tokens.type, double(trie.getRadix() - 1));
        Scalar token = at.readPadded(tokens, {at[0], at[2] + (at[1] + 1) * depth}, unknown);
        Scalar parent = at.read(nodes).to(ElementType::Int64) * double(trie.getRadix());
        return parent + token.to(ElementType::Int64);
      });
      nodes = findKeys(e, keys, level.keys, Repeats::First);
    }
    if (depth + 1 >= shortest)
      addHits(e, hits, nodes, trie, level);
  }
  TENCAST_TRY(Tensor places, e.concat(hits.places, 0));
  TENCAST_TRY(Tensor weights, e.concat(hits.weights, 0));
  Tensor counts = scatter(
      e, e.fill(rows * trie.width, ElementType::Float32, 0), places, weights,
      [&](Scalar count, Scalar weight) { return trie.countsOnce ? weight : count + weight; });
  return e.reshape(counts, {rows, trie.width});
}

} // namespace

Expected<Tensor> lowerTfIdfVectorizer(Node &node) {
  TENCAST_TRY(int64_t shortest, node.getCount("min_gram_length", 0));
  TENCAST_TRY(int64_t longest, node.getCount("max_gram_length", 0, shortest));
  TENCAST_TRY(int64_t maxSkip, node.getCount("max_skip_count", 0, 0));
  if (longest > maxGramLength)
    return makeError("'max_gram_length' is past the limit of {0}", maxGramLength);
  TENCAST_TRY(Trie trie, readPool(node, shortest, longest));

  Tensor input = node.getInput(0);
  TENCAST_TRY(Tensor x, toRows(node, input.getRank() == 0 ? flatten(node, input) : input));
  TENCAST_CHECK(checkShape({x.getExtent(0), trie.width}));
  TENCAST_TRY(Tensor counts, x.getElementCount() == 0
                                 ? node.fill({x.getExtent(0), trie.width}, ElementType::Float32, 0)
                                 : countNgrams(node, x, trie, shortest, maxSkip));
  return input.getRank() == 2 ? counts : flatten(node, counts);
}

} // namespace tencast::onnx
