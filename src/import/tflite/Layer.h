// What convolutions and matrix products share: the arithmetic around their sums.
#pragma once

#include "import/tflite/Quantized.h"

namespace tencast::tflite {

/// Sums of products, with the channels last, then a bias and an activation.
struct Layer {
  /// How LiteRT's reference kernel turns an integer sum into the output.
  enum Rounding : uint8_t {
    Twice,   ///< `graph.rescale`.
    Once,    ///< To the integer nearest to the exact product.
    Reduced, ///< In 64 bits, with a multiplier of 16.
  };

  /// Its input is the node's input `input`, and its weights are the node's input `weights`.
  static Layer read(const Node &node, size_t input, size_t weights, const Tensor &bias,
                    int64_t channelAxis, Activation activation);

  Tensor input;
  const TensorInfo *inputInfo = nullptr;
  Tensor weights;
  Quantization weightQuantization;
  Tensor bias;             ///< May be null.
  int64_t channelAxis = 0; ///< Of the weights.
  Activation activation = Activation::NONE;
  Rounding rounding = Twice;
  /// A hybrid layer has quantised weights, and quantises its float input as it runs, with a scale
  /// for each position on the input's first `itemAxes`. The sums have those axes too.
  int64_t itemAxes = 1;
  bool isAsymmetric = true; ///< Whether each of those scales has a zero point.
};

/// Sums the products of an input and weights that have one accumulator type.
using Contract = llvm::function_ref<Expected<Tensor>(const Tensor &input, const Tensor &weights)>;

/// A float, hybrid or integer layer, by its operands' types. Only the last looks at the node's
/// output.
Expected<Tensor> applyLayer(Node &node, const Layer &layer, Contract contract);

} // namespace tencast::tflite
