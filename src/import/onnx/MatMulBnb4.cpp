// B holds an [N, K] matrix as one list of codes, so its blocks run on from one row into the next.
#include "import/onnx/MatMulBnb4.h"

#include "import/Bits.h"
#include "import/Constants.h"

#include <numeric>

namespace tencast::onnx {
namespace {

/// What the codes of bitsandbytes' FP4 and NF4 stand for, as fractions of a block's largest weight.
constexpr std::array<std::array<float, 16>, 2> bnb4Codebooks = {{
    {0, 1.0F / 192, 2.0F / 3, 1, 1.0F / 3, 0.5F, 1.0F / 6, 0.25F, -0.0F, -1.0F / 192, -2.0F / 3, -1,
     -1.0F / 3, -0.5F, -1.0F / 6, -0.25F},
    {-1, -0.696192801F, -0.525073051F, -0.394917488F, -0.284441382F, -0.18477343F, -0.0910500363F,
     0, 0.0795802996F, 0.160930201F, 0.246112302F, 0.337915242F, 0.440709829F, 0.562617004F,
     0.722956836F, 1},
}};

/// A product decodes weights as it goes if each aligned run of this many has one scale.
constexpr int64_t bnb4Run = 8;
/// Padding a shorter row to whole runs could cost it more than a fifth.
constexpr int64_t minPaddedLength = 64;

struct Bnb4Weights {
  Tensor bytes;
  Tensor scales;
  Tensor codebook;
  int64_t blockSize;

  /// The weight at `offset` in the list. Past its end, that is any number.
  Scalar read(Point &at, const Expr &offset) const {
    auto readList = [&](const Tensor &list, int64_t share) {
      return at.read(list, minimum(floorDiv(offset, share), list.getExtent(0) - 1));
    };
    // The first of a byte's two codes is its upper half.
    Scalar byte = readList(bytes, 2).to(ElementType::Int32);
    Scalar code = keepBits(byte >> at.index(4 - 4 * mod(offset, 2), byte.getType()), 4);
    ElementType type = getComputeType(scales.type);
    Scalar entry = at.gather(codebook, Expr(0), 0, code).to(type);
    return entry * readList(scales, blockSize).to(type);
  }
};

/// For rows that do not start where a run does. The rows that start equally far into one make a
/// group, with a product of its own, in which `x` has as many zeros in front.
Expected<Tensor> multiplyInGroups(Node &node, const Tensor &x, const Bnb4Weights &weights,
                                  int64_t rows, int64_t length) {
  TENCAST_CHECK(checkMinRank(x, 1));
  ArrayRef<Expr> batch = x.getShape().drop_back();
  TENCAST_TRY(Tensor inputs, node.conform(x, join({batch, Expr(length)}), "A"));
  inputs = node.reshape(inputs, {product(batch), length});
  int64_t step = std::gcd(length, bnb4Run);
  int64_t groups = bnb4Run / step;
  Expr padded = ceilDiv(length + bnb4Run - step, bnb4Run) * bnb4Run;

  Tensor shifted = node.map({groups, product(batch), padded}, [&](Point &at) {
    Expr k = at[2] - mod(at[0] * length, bnb4Run);
    return at.read(inputs, {at[1], k}, {k, length - 1 - k});
  });
  Tensor matrices = node.map({groups, padded, ceilDiv(rows, groups)}, [&](Point &at) {
    Expr start = floorDiv(at[0] * length, bnb4Run) * bnb4Run + at[2] * groups * length;
    return weights.read(at, start + at[1]);
  });
  TENCAST_TRY(Tensor sums, node.matmul(shifted, matrices));
  Tensor y = node.map({product(batch), rows}, [&](Point &at) {
    return at.read(sums, {mod(at[1], groups), at[0], floorDiv(at[1], groups)});
  });
  return node.reshape(y, join({batch, Expr(rows)}));
}

} // namespace

Expected<Tensor> lowerMatMulBnb4(Node &node) {
  node.ignore({"training_mode"}); // It makes no difference to the result.
  TENCAST_TRY(int64_t length, node.getCount("K", 0));
  TENCAST_TRY(int64_t rows, node.getCount("N", 0));
  TENCAST_TRY(int64_t blockSize, node.getCount("block_size", 0));
  TENCAST_TRY(int64_t kind, node.getCount("quant_type", -1, 0));
  if (kind >= std::ssize(bnb4Codebooks))
    return makeError("'quant_type' is {0}, but must be 0 for FP4 or 1 for NF4", kind);
  if (node.getInput(1).type != ElementType::UInt8)
    return makeError("B has the type {0}, but must be uint8", getInfo(node.getInput(1).type).name);
  Exprs shape{rows, length};
  TENCAST_CHECK(checkShape(shape));
  auto getList = [&](size_t input, int64_t share, StringRef what) {
    Tensor list = node.reshape(node.getInput(input), node.getInput(input).getElementCount());
    return node.conform(list, ceilDiv(product(shape), share), what);
  };
  TENCAST_TRY(Tensor bytes, getList(1, 2, "B"));
  TENCAST_TRY(Tensor scales, getList(2, blockSize, "'absmax'"));
  Bnb4Weights weights{bytes, scales, makeConstant<float>(node, bnb4Codebooks[kind]), blockSize};

  Tensor x = node.getInput(0);
  bool transposes = node.getFlag("transB", true);
  if (transposes && length % bnb4Run != 0 && length >= minPaddedLength) {
    TENCAST_TRY(Tensor y, multiplyInGroups(node, x, weights, rows, length));
    return node.cast(y, x.type);
  }
  Tensor matrix =
      node.map(shape, [&](Point &at) { return weights.read(at, at[0] * length + at[1]); });
  TENCAST_TRY(Tensor y, node.matmul(x, transposes ? node.transpose(matrix, {1, 0}) : matrix));
  return node.cast(y, x.type);
}

} // namespace tencast::onnx
