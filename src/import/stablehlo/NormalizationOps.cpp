// Batch normalisation, and its gradient.
#include "import/stablehlo/Scalars.h"

namespace tencast::stablehlo {
namespace {

class BatchNorm {
public:
  explicit BatchNorm(Node &node) : node(node), type(node.inputs[0].type) {}

  /// The first `count` operands after the input have an element for each feature.
  Error prepare(size_t count) {
    x = node.widen(node.inputs[0]);
    TENCAST_TRY(axis, node.getAxis("feature_index", x.getRank()));
    auto given = dyn_cast_or_null<mlir::FloatAttr>(findAttribute(node.op, "epsilon"));
    TENCAST_CHECK(expect(given && isFloat(type) && llvm::all_equal(getTypes(node.inputs)),
                         "floats of one type, and an epsilon"));
    epsilon = given.getValueAsDouble();
    others = getOtherAxes({axis}, x.getRank());
    for (const Tensor &list : ArrayRef(node.inputs).slice(1, count)) {
      TENCAST_TRY(Tensor conformed, node.conform(list, x.getExtent(axis), "a list of features"));
      lists.push_back(node.alignTo(node.widen(conformed), axis, x.getRank()));
    }
    return Error::success();
  }

  Expected<Tensors> infer() {
    TENCAST_CHECK(prepare(4));
    return Tensors{apply(lists[2], lists[3])};
  }

  Expected<Tensors> train() {
    TENCAST_CHECK(prepare(2));
    Tensor mean = node.mean(x, others);
    Tensor centered = node.binary(x, mean, std::minus());
    Tensor variance = node.mean(node.binary(centered, centered, std::multiplies()), others);
    return Tensors{apply(mean, variance), toList(mean), toList(variance)};
  }

  Expected<Tensors> differentiate() {
    TENCAST_CHECK(prepare(3));
    TENCAST_TRY(Tensor gradient,
                node.conform(node.widen(node.inputs[4]), x.getShape(), "the gradient"));
    Tensor inverse = getInverseDeviation(lists[2]);
    Tensor unit = node.binary(node.binary(x, lists[1], std::minus()), inverse, std::multiplies());
    Tensor ofOffset = node.reduce(gradient, others, Reduction::Sum);
    Tensor ofScale =
        node.reduce(node.binary(gradient, unit, std::multiplies()), others, Reduction::Sum);
    Tensor ofInput = node.map(x.getShape(), [&](Point &at) {
      Scalar shared = at.read(unit);
      shared = shared * at.read(ofScale);
      shared = shared + at.read(ofOffset);
      shared = shared / at.index(product(graph::permute(x.getShape(), others)), x.type);
      Scalar y = at.read(gradient) - shared;
      y = y * at.read(inverse);
      return (y * at.read(lists[0])).to(type);
    });
    return Tensors{ofInput, toList(ofScale), toList(ofOffset)};
  }

private:
  Tensor getInverseDeviation(const Tensor &variance) {
    return node.unary(variance, [&](const Scalar &v) { return 1 / sqrt(v + epsilon); });
  }

  Tensor apply(const Tensor &mean, const Tensor &variance) {
    Tensor scale = node.binary(getInverseDeviation(variance), lists[0], std::multiplies());
    Tensor y = node.binary(node.binary(x, mean, std::minus()), scale, std::multiplies());
    return node.cast(node.binary(y, lists[1], std::plus()), type);
  }

  Tensor toList(const Tensor &tensor) { return node.cast(node.squeeze(tensor, others), type); }

  Node &node;
  ElementType type;
  Tensor x;
  int64_t axis = 0;
  Ints others;
  double epsilon = 0;
  Tensors lists;
};

} // namespace

Operators getNormalizationOperators() {
  return {
      {"batch_norm_grad", 5, [](Node &node) { return BatchNorm(node).differentiate(); }},
      {"batch_norm_inference", 5, [](Node &node) { return BatchNorm(node).infer(); }},
      {"batch_norm_training", 3, [](Node &node) { return BatchNorm(node).train(); }},
  };
}

} // namespace tencast::stablehlo
