// The normalisations. Each works on the input's own shape, in at least float32.
#include "import/Arithmetic.h"
#include "import/onnx/Node.h"
#include "interpreter/ConstantFloats.h"

#include <cmath>

namespace tencast::onnx {
namespace {

using interpreter::findLargestMagnitude;

/// A batch norm's mean times its scale. This much adds an error of at most 1e-6 to the result.
constexpr double maxJoinedMean = 8;
/// The same in deviations, so that a result with a tiny scale keeps its digits too.
constexpr double maxJoinedDeviations = 32;

Scalar square(Scalar x) { return x * x; }

struct Moments {
  Tensor mean;
  Tensor centered;
  Tensor variance;
};

Moments getMoments(Node &node, const Tensor &x, ArrayRef<int64_t> axes) {
  Tensor mean = node.mean(x, axes);
  Tensor centered = node.binary(x, mean, std::minus());
  return {mean, centered, node.mean(node.unary(centered, square), axes)};
}

/// `1 / sqrt(variance + epsilon)`.
Tensor getInverseDeviation(Node &node, const Tensor &variance) {
  double epsilon = node.getFloat("epsilon", 1e-5F);
  return node.unary(variance, [&](Scalar v) { return 1 / sqrt(v + epsilon); });
}

Tensor standardize(Node &node, const Tensor &x, ArrayRef<int64_t> axes) {
  Moments moments = getMoments(node, x, axes);
  return node.binary(moments.centered, getInverseDeviation(node, moments.variance),
                     std::multiplies());
}

Tensor scaleAndShift(Node &node, const Tensor &x, const Tensor &scale, const Tensor &shift) {
  Tensor scaled = node.binary(x, scale, std::multiplies());
  return shift ? node.binary(scaled, shift, std::plus()) : scaled;
}

/// The first input, in the type in which its statistics are taken.
Expected<Tensor> getStashed(Node &node) {
  TENCAST_TRY(ElementType stash, node.getType("stash_type", ElementType::Float32));
  Tensor x = node.getInput(0);
  return stash == ElementType::Float64 ? node.cast(x, stash) : node.widen(x);
}

/// Input `i`, which has the shape `extents`, made to broadcast from axis 1 on in `x`.
Expected<Tensor> getChannelValues(Node &node, size_t i, StringRef what, const Tensor &x,
                                  ArrayRef<Expr> extents) {
  TENCAST_TRY(Tensor values, node.conform(node.getInput(i), extents, what));
  return node.alignTo(node.cast(values, x.type), 1, x.getRank());
}

/// `(x - mean) * inverse * gamma + beta`, with the constants joined as far as that is harmless.
Tensor applyStatistics(Node &node, const Tensor &x, const Tensor &mean, const Tensor &inverse,
                       const Tensor &gamma, const Tensor &beta) {
  Tensor scale = node.binary(gamma, inverse, std::multiplies());
  // The mean joins the bias only if it is small, since it then leaves its rounding error there.
  Tensor offset = node.binary(mean, scale, std::multiplies());
  Tensor deviations = node.binary(mean, inverse, std::multiplies());
  if (findLargestMagnitude(offset.value) <= maxJoinedMean &&
      findLargestMagnitude(deviations.value) <= maxJoinedDeviations)
    return scaleAndShift(node, x, scale, node.binary(beta, offset, std::minus()));
  Tensor centered = node.binary(x, mean, std::minus());
  if (std::isfinite(findLargestMagnitude(scale.value)))
    return scaleAndShift(node, centered, scale, beta);
  return scaleAndShift(node, node.binary(centered, inverse, std::multiplies()), gamma, beta);
}

Expected<Tensor> lowerBatchNormalization(Node &node) {
  // Before opset 14, asking for the statistics is what turns training on.
  bool isTraining = node.getFlag("training_mode");
  if (!node.getFlag("is_test") && node.getOpset() < 14)
    isTraining |= node.getOutputs().size() > 1;
  Tensor input = node.getInput(0);
  TENCAST_CHECK(checkMinRank(input, 1));
  Tensor x = node.alignTo(node.widen(input), 0, std::max<int64_t>(input.getRank(), 2));
  // Before opset 9, each position could have statistics of its own.
  ArrayRef<Expr> extents = x.getShape().drop_front();
  if (node.getFlag("spatial", true))
    extents = extents.take_front();
  TENCAST_TRY(Tensor gamma, getChannelValues(node, 1, "the scale", x, extents));
  TENCAST_TRY(Tensor beta, getChannelValues(node, 2, "the bias", x, extents));
  TENCAST_TRY(Tensor mean, getChannelValues(node, 3, "the mean", x, extents));
  TENCAST_TRY(Tensor variance, getChannelValues(node, 4, "the variance", x, extents));

  double momentum = node.getFloat("momentum", 0.9F);
  if (isTraining) {
    Ints axes = getAxisRange(1, x.getRank());
    axes.front() = 0;
    axes.truncate(x.getRank() - extents.size());
    Moments moments = getMoments(node, x, axes);
    auto update = [&](size_t output, Tensor &statistic, const Tensor &ofBatch) {
      Tensor current = node.reshape(ofBatch, statistic.getShape());
      Tensor running = node.binary(statistic, current, [&](Scalar old, Scalar now) {
        return old * momentum + now * (1 - momentum);
      });
      node.setOutput(output, node.cast(node.reshape(running, extents), node.getInput(3).type));
      statistic = current;
    };
    update(1, mean, moments.mean);
    update(2, variance, moments.variance);
  }

  Tensor y = applyStatistics(node, x, mean, getInverseDeviation(node, variance), gamma, beta);
  return node.reshape(node.cast(y, input.type), input.getShape());
}

Expected<Tensor> lowerInstanceNormalization(Node &node) {
  TENCAST_CHECK(checkMinRank(node.getInput(0), 2));
  Tensor x = node.widen(node.getInput(0));
  TENCAST_TRY(Tensor scale, getChannelValues(node, 1, "the scale", x, x.getExtent(1)));
  TENCAST_TRY(Tensor bias, getChannelValues(node, 2, "the bias", x, x.getExtent(1)));
  Tensor y = scaleAndShift(node, standardize(node, x, getAxisRange(2, x.getRank())), scale, bias);
  return node.cast(y, node.getInput(0).type);
}

Expected<Tensor> lowerGroupNormalization(Node &node) {
  TENCAST_CHECK(checkMinRank(node.getInput(0), 2));
  TENCAST_TRY(Tensor x, getStashed(node));
  TENCAST_TRY(int64_t groups, node.getCount("num_groups", 0));
  TENCAST_TRY(Expr groupSize,
              node.divide(x.getExtent(1), groups, "the channels do not fill whole groups"));
  Tensor grouped =
      node.reshape(x, join({{x.getExtent(0), groups, groupSize}, x.getShape().drop_front(2)}));
  Tensor y = standardize(node, grouped, getAxisRange(2, grouped.getRank()));

  // Before opset 21, the scale and the bias are given for each group.
  if (node.getOpset() >= 21)
    y = node.reshape(y, x.getShape());
  TENCAST_TRY(Tensor scale, getChannelValues(node, 1, "the scale", y, y.getExtent(1)));
  TENCAST_TRY(Tensor bias, getChannelValues(node, 2, "the bias", y, y.getExtent(1)));
  y = node.reshape(scaleAndShift(node, y, scale, bias), x.getShape());
  return node.cast(y, node.getInput(0).type);
}

/// The axes over which LayerNormalization and RMSNormalization work.
Expected<Ints> getLayerAxes(Node &node) {
  Tensor x = node.getInput(0);
  TENCAST_TRY(int64_t axis, node.getAxis(-1, x.getRank()));
  TENCAST_CHECK(node.requireBroadcastable(node.getInput(1), x.getShape(), "the scale"));
  if (node.getInput(2))
    TENCAST_CHECK(node.requireBroadcastable(node.getInput(2), x.getShape(), "the bias"));
  return getAxisRange(axis, x.getRank());
}

Expected<Tensor> lowerLayerNormalization(Node &node) {
  TENCAST_TRY(Ints axes, getLayerAxes(node));
  TENCAST_TRY(Tensor x, getStashed(node));
  TENCAST_TRY(ElementType stash, node.getType("stash_type", ElementType::Float32));
  Moments moments = getMoments(node, x, axes);
  Tensor inverse = getInverseDeviation(node, moments.variance);
  node.setOutput(1, node.cast(moments.mean, stash));
  node.setOutput(2, node.cast(inverse, stash));
  Tensor y = node.binary(moments.centered, inverse, std::multiplies());
  return node.cast(scaleAndShift(node, y, node.getInput(1), node.getInput(2)),
                   node.getInput(0).type);
}

Expected<Tensor> lowerRMSNormalization(Node &node) {
  TENCAST_TRY(Ints axes, getLayerAxes(node));
  TENCAST_TRY(Tensor x, getStashed(node));
  Tensor inverse = getInverseDeviation(node, node.mean(node.unary(x, square), axes));
  // Only ONNX Runtime's forms have this output.
  node.setOutput(1, node.cast(inverse, ElementType::Float32));
  Tensor y = node.binary(x, inverse, std::multiplies());
  return node.cast(scaleAndShift(node, y, node.getInput(1), {}), node.getInput(1).type);
}

Expected<Tensor> lowerMeanVarianceNormalization(Node &node) {
  Tensor x = node.widen(node.getInput(0));
  Ints fallback = node.has("axes") ? getAxisRange(0, x.getRank()) : Ints{0, 2, 3};
  TENCAST_TRY(Ints axes, normalizeAxes(node.getInts("axes", fallback), x.getRank()));
  double epsilon = node.getFloat("epsilon", 1e-9F);
  Moments moments = getMoments(node, x, axes);
  Tensor deviation = node.unary(moments.variance, [&](Scalar v) { return sqrt(v) + epsilon; });
  return node.cast(node.binary(moments.centered, deviation, std::divides()), node.getInput(0).type);
}

Expected<Tensor> lowerLpNormalization(Node &node) {
  Tensor x = node.widen(node.getInput(0));
  TENCAST_TRY(int64_t axis, node.getAxis(-1, x.getRank()));
  int64_t p = node.getInt("p", 2);
  if (p != 1 && p != 2)
    return makeError("the attribute 'p' is {0}, but must be 1 or 2", p);
  Tensor norm = node.reduce(node.unary(x, [&](Scalar e) { return p == 1 ? abs(e) : e * e; }), axis,
                            Reduction::Sum);
  if (p == 2)
    norm = node.unary(norm, sqrt);
  Tensor y = node.binary(x, norm, [](Scalar e, Scalar n) { return select(n == 0, 0, e / n); });
  return node.cast(y, node.getInput(0).type);
}

Expected<Tensor> lowerLRN(Node &node) {
  TENCAST_CHECK(checkMinRank(node.getInput(0), 2));
  Tensor x = node.widen(node.getInput(0));
  TENCAST_TRY(int64_t size, node.getCount("size", 0));
  double factor = node.getFloat("alpha", 1e-4F) / static_cast<double>(size);
  double beta = node.getFloat("beta", 0.75F);
  double bias = node.getFloat("bias", 1);
  Tensor y = normalizeLocally(node, x, 1, size, factor, bias, beta);
  return node.cast(y, node.getInput(0).type);
}

} // namespace

Operators getNormalizationOperators() {
  return {
      {"BatchNormalization", "ff<f<", lowerBatchNormalization},
      {"GroupNormalization", "f==", lowerGroupNormalization},
      {"InstanceNormalization", "f==", lowerInstanceNormalization},
      {"LRN", "f", lowerLRN},
      {"LayerNormalization", "f=|=", lowerLayerNormalization},
      {"LpNormalization", "f", lowerLpNormalization},
      {"MeanVarianceNormalization", "f", lowerMeanVarianceNormalization},
      {"RMSNormalization", "ff", lowerRMSNormalization},
  };
}

} // namespace tencast::onnx
