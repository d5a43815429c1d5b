// Operators that draw random numbers. A number depends on nothing but the node's key and the
// element's offset, so elements can be computed in any order, or twice.
#include "import/Bits.h"
#include "import/NarrowTypes.h"
#include "import/Ordering.h"
#include "import/onnx/Node.h"

#include <numbers>

namespace tencast::onnx {
namespace {

/// SplitMix64's step.
constexpr auto goldenGamma = static_cast<int64_t>(0x9e3779b97f4a7c15);

/// The random numbers for the elements of a tensor.
class Stream {
public:
  Stream(Node &node, ArrayRef<Expr> shape, std::optional<float> seed)
      : strides(getDenseStrides(shape)), key(node.drawKey(seed)) {}
  Stream(Node &node, ArrayRef<Expr> shape)
      : Stream(node, shape,
               node.has("seed") ? std::optional<float>(node.getFloat("seed", 0)) : std::nullopt) {}

  /// Uniform in [0, 1), as a float32 or a float64. An element may take two, `which` being 0 or 1.
  Scalar drawUniform(Point &point, ElementType type, int64_t which = 0) const {
    Scalar counter = point.index(2 * getOffset(point.getPosition(), strides) + which, key.type);
    Scalar distance = counter * point.index(goldenGamma, key.type);
    Scalar bits = mixBits(point, point.readOnly(key) + distance);
    if (type == ElementType::Float64)
      return (bits >> (64 - 53)).to(ElementType::Int64).to(type) * 0x1p-53;
    return (bits >> (64 - 24)).to(ElementType::Int32).to(type) * 0x1p-24;
  }

private:
  Exprs strides;
  Tensor key;
};

/// The result of RandomNormal or RandomUniform, or of their forms that copy an input.
struct Sample {
  Exprs shape;
  ElementType type;

  static Expected<Sample> read(Node &node) {
    Tensor like = node.getInput(0);
    if (!like && !node.has("shape"))
      return makeError("the attribute 'shape' is missing");
    Exprs shape =
        like ? Exprs(like.getShape()) : llvm::to_vector_of<Expr, 4>(node.getInts("shape"));
    TENCAST_CHECK(checkShape(shape));
    TENCAST_TRY(ElementType type, node.getType("dtype", like ? like.type : ElementType::Float32));
    if (!isFloat(type) || isNarrow(type))
      return makeError("the result cannot be {0}; set 'dtype'", getInfo(type).name);
    return Sample{shape, type};
  }
};

Expected<Tensor> lowerUniform(Node &node) {
  TENCAST_TRY(Sample sample, Sample::read(node));
  double low = node.getFloat("low", 0);
  double high = node.getFloat("high", 1);
  ElementType wide = getComputeType(sample.type);
  Stream stream(node, sample.shape);
  return node.map(sample.shape, [&](Point &point) {
    // In halves, since the width of the range might overflow.
    Scalar half = stream.drawUniform(point, wide) * (high / 2 - low / 2) + low / 2;
    Scalar x = (half * 2).to(sample.type);
    // Rounding must not reach the open end.
    return low < high ? select(x.to(wide) < high, x, low) : x;
  });
}

/// Box and Muller's transform.
Expected<Tensor> lowerNormal(Node &node) {
  TENCAST_TRY(Sample sample, Sample::read(node));
  double mean = node.getFloat("mean", 0);
  double scale = node.getFloat("scale", 1);
  ElementType wide = getComputeType(sample.type);
  Stream stream(node, sample.shape);
  return node.map(sample.shape, [&](Point &point) {
    Scalar radius = sqrt(log(1 - stream.drawUniform(point, wide)) * -2);
    Scalar angle = stream.drawUniform(point, wide, 1) * (2 * std::numbers::pi);
    return (radius * angle.apply<math::CosOp>() * scale + mean).to(sample.type);
  });
}

Expected<Tensor> lowerBernoulli(Node &node) {
  Tensor x = node.getInput(0);
  TENCAST_TRY(ElementType type, node.getType("dtype", x.type));
  ElementType wide = getComputeType(x.type);
  Stream stream(node, x.getShape());
  return node.map(x.getShape(), [&](Point &point) {
    Scalar probability = point.read(x).to(wide);
    return (stream.drawUniform(point, wide) < probability).to(type);
  });
}

/// For each of `[rows, count]` targets, how many totals of its row it reaches, by bisection. The
/// totals never fall along a row, and no target reaches the last.
Expected<Tensor> countReached(Node &node, const Tensor &totals, const Tensor &targets) {
  const Expr &length = totals.getExtent(1);
  // Each answer lies in a range of this many, and all that is carried is where those start.
  Tensors initial{
      node.fill(targets.getShape(), ElementType::Int32, 0),
      node.map({}, [&](Point &point) { return point.index(length, ElementType::Int32); })};
  auto halve = [&](const Expr &, ArrayRef<Tensor> carried) -> Expected<Iteration> {
    Tensor starts = node.map(targets.getShape(), [&](Point &point) {
      Scalar start = point.read(carried[0]);
      Scalar middle = start + (point.read(carried[1]) >> 1);
      Scalar total = point.gather(totals, point.getPosition(), 1, middle - 1);
      return select(total <= point.read(targets), middle, start);
    });
    Tensor span = node.unary(carried[1], [](Scalar span) { return span - (span >> 1); });
    return Iteration{
        {starts, span}, {}, node.map({}, [&](Point &point) { return point.read(span) > 1; })};
  };
  TENCAST_TRY(Tensors results, node.loop(int64_t(llvm::Log2_64(length.getRange().max)) + 1,
                                         node.fill({}, ElementType::Bool, 1), initial, halve));
  return results[0];
}

/// A sample is the class at which the running total of the weights passes a uniform number.
Expected<Tensor> lowerMultinomial(Node &node) {
  Tensor logits = node.getInput(0);
  TENCAST_CHECK(checkRank(logits, 2, 2, "the input"));
  TENCAST_CHECK(node.require(logits.getExtent(1) - 1, "there is no class to draw"));
  TENCAST_TRY(int64_t count, node.getCount("sample_size", 1, 0));
  TENCAST_TRY(ElementType type, node.getType("dtype", ElementType::Int32));
  if (type != ElementType::Int32 && type != ElementType::Int64)
    return makeError("'dtype' is {0}, but must be int32 or int64", getInfo(type).name);
  Exprs shape = {logits.getExtent(0), count};
  TENCAST_CHECK(checkShape(shape));

  logits = node.widen(logits);
  // The difference of two equal infinities would be NaN.
  Tensor weights =
      node.binary(logits, node.reduce(logits, 1, Reduction::Max),
                  [](Scalar x, Scalar most) { return select(x == most, 1, exp(x - most)); });
  // A total in float32 would not give rare classes their turn.
  Tensor totals = scan(node, node.cast(weights, ElementType::Float64), 1, std::plus());
  Stream stream(node, shape);
  Tensor targets = node.map(shape, [&](Point &at) {
    Scalar uniform = stream.drawUniform(at, ElementType::Float64);
    return uniform * at.read(totals, {at[0], logits.getExtent(1) - 1});
  });
  TENCAST_TRY(Tensor classes, countReached(node, totals, targets));
  return node.cast(classes, type);
}

Expected<Tensor> lowerDropout(Node &node) {
  // Before opset 12, only a trainer could turn it on.
  node.ignore({"ratio", "seed", "is_test"});
  Tensor x = node.getInput(0);
  Tensor ratio = node.getInput(1) ? node.getInput(1) : node.fill({}, ElementType::Float32, 0.5);
  Tensor mode = node.getInput(2);
  if (!mode || node.getKnownValues().find(mode) == Exprs{0}) {
    node.setOutput(1,
                   node.fill(x.getShape(), node.getOpset() < 10 ? x.type : ElementType::Bool, 1));
    return x;
  }
  if (ratio.getElementCount() != 1 || mode.getElementCount() != 1)
    return makeError("'ratio' and 'training_mode' must each have one element");

  ElementType wide = getComputeType(x.type);
  Tensor dropped = node.map({}, [&](Point &point) {
    return select(point.readOnly(mode), point.readOnly(ratio).to(wide), 0);
  });
  Stream stream(node, x.getShape(),
                node.has("seed") ? std::optional<float>(node.getInt("seed", 0)) : std::nullopt);
  Tensor mask = node.map(x.getShape(), [&](Point &point) {
    Scalar threshold = point.read(dropped);
    return stream.drawUniform(point, wide) >= threshold;
  });
  node.setOutput(1, mask);
  return node.elementwise({x, mask, dropped}, x.type, [](ArrayRef<Scalar> in) {
    return in[0] * select(in[1], 1 / (1 - in[2]), 0);
  });
}

} // namespace

Operators getRandomOperators() {
  return {
      {"Bernoulli", "f", lowerBernoulli},       {"Dropout", "F|Fb", lowerDropout},
      {"Multinomial", "f", lowerMultinomial},   {"RandomNormal", "", lowerNormal},
      {"RandomNormalLike", "a", lowerNormal},   {"RandomUniform", "", lowerUniform},
      {"RandomUniformLike", "a", lowerUniform},
  };
}

} // namespace tencast::onnx
