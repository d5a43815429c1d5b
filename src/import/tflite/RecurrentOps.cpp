// Recurrent layers: their layouts and directions, and the cells of RNN and SVDF.
#include "import/tflite/Recurrence.h"

namespace tencast::tflite {
namespace {

/// How an operator holds its sequences.
enum class Layout : uint8_t { OneStep, TimeMajor, BatchMajor };

Layout getSequenceLayout(bool isTimeMajor) {
  return isTimeMajor ? Layout::TimeMajor : Layout::BatchMajor;
}

Expected<Tensor> toTimeMajor(Node &node, const Tensor &x, Layout layout) {
  int64_t rank = layout == Layout::OneStep ? 2 : 3;
  TENCAST_CHECK(checkRank(x, rank, rank, "the input"));
  if (isFloat(x.type) && x.type != ElementType::Float32)
    return makeError("an input of {0} is not supported", getInfo(x.type).name);
  if (layout == Layout::OneStep)
    return node.reshape(x, join({Expr(1), x.getShape()}));
  return layout == Layout::TimeMajor ? x : node.transpose(x, {1, 0, 2});
}

Tensor fromTimeMajor(Node &node, const Tensor &y, Layout layout) {
  if (layout == Layout::OneStep)
    return node.squeeze(y, 0);
  return layout == Layout::TimeMajor ? y : node.transpose(y, {1, 0, 2});
}

using Direction = llvm::function_ref<Expected<Tensor>(const Recurrence &)>;

template <typename Options>
Expected<Recurrence> startRecurrence(Node &node, Layout layout) {
  const Options &options = node.getOptions<Options>();
  TENCAST_TRY(Tensor input, toTimeMajor(node, node.getInput(0), layout));
  return Recurrence{.node = node,
                    .input = input,
                    .activation = options.fused_activation_function(),
                    .isAsymmetric = options.asymmetric_quantize_inputs()};
}

template <typename Options>
Expected<Tensor> runForwards(Node &node, Layout layout, Direction run) {
  TENCAST_TRY(Recurrence recurrence, startRecurrence<Options>(node, layout));
  TENCAST_TRY(Tensor output, run(recurrence));
  return fromTimeMajor(node, output, layout);
}

/// An auxiliary input that has no weights is the backward direction's own input.
template <typename Options>
Expected<Tensor> runBothWays(Node &node, const Tensor &auxiliary, bool hasAuxiliaryWeights,
                             Direction run) {
  const Options &options = node.getOptions<Options>();
  if (node.getOutputs().size() != (options.merge_outputs() ? 1 : 2))
    return makeError("it must have two outputs, or one if they are merged");
  Layout layout = getSequenceLayout(options.time_major());
  TENCAST_TRY(Recurrence forwards, startRecurrence<Options>(node, layout));
  Recurrence backwards = forwards;
  backwards.isBackwards = true;
  if (auxiliary) {
    if (!isFloat(auxiliary.type))
      return makeError("the auxiliary input must hold floats");
    TENCAST_TRY(Tensor second, toTimeMajor(node, auxiliary, layout));
    if (hasAuxiliaryWeights)
      forwards.auxiliary = backwards.auxiliary = second;
    else
      backwards.input = second;
  }
  TENCAST_TRY(Tensor first, run(forwards));
  TENCAST_TRY(Tensor second, run(backwards));
  if (options.merge_outputs()) {
    TENCAST_TRY(first, node.concat({first, second}, 2));
  }
  node.setOutput(1, fromTimeMajor(node, second, layout));
  return fromTimeMajor(node, first, layout);
}

template <typename Options>
Expected<Tensor> runOneLstm(Node &node, Layout layout) {
  const Options &options = node.getOptions<Options>();
  return runForwards<Options>(node, layout, [&](const Recurrence &recurrence) {
    return runLstm(recurrence, {.weights = 1,
                                .states = 18,
                                .norms = 20,
                                .cellClip = options.cell_clip(),
                                .projectionClip = options.proj_clip()});
  });
}

Expected<Tensor> lowerLstm(Node &node) {
  if (node.getOptions<schema::LSTMOptions>().kernel_type() != schema::LSTMKernelType::FULL ||
      node.getOutputs().size() != 1)
    return makeError("the basic kernel, which only TensorFlow 1 wrote, is not supported");
  return runOneLstm<schema::LSTMOptions>(node, node.getInput(0).getRank() == 3 ? Layout::TimeMajor
                                                                               : Layout::OneStep);
}

Expected<Tensor> lowerSequenceLstm(Node &node) {
  using Options = schema::UnidirectionalSequenceLSTMOptions;
  return runOneLstm<Options>(node, getSequenceLayout(node.getOptions<Options>().time_major()));
}

Expected<Tensor> lowerBidirectionalLstm(Node &node) {
  using Options = schema::BidirectionalSequenceLSTMOptions;
  const Options &options = node.getOptions<Options>();
  return runBothWays<Options>(node, node.getInput(39), bool(node.getInput(41)),
                              [&](const Recurrence &recurrence) {
                                size_t side = recurrence.isBackwards;
                                return runLstm(recurrence, {.weights = 1 + 17 * side,
                                                            .states = 35 + 2 * side,
                                                            .auxiliary = 40 + 4 * side,
                                                            .cellClip = options.cell_clip(),
                                                            .projectionClip = options.proj_clip()});
                              });
}

/// From `first` on, the inputs are the two matrices, the bias and the state.
Expected<Tensor> runRnn(const Recurrence &recurrence, size_t first, size_t auxiliaryWeights) {
  Node &node = recurrence.node;
  TENCAST_CHECK(checkRank(node.getInput(first), 2, 2, "the weights"));
  Expr units = node.getInput(first).getExtent(0);
  TENCAST_TRY(auto activate, recurrence.getActivation());
  TENCAST_TRY(Tensor bias, recurrence.getList(first + 2, units));
  TENCAST_TRY(Tensor inputs, recurrence.multiplyInputs(first, auxiliaryWeights, units));
  inputs = node.binary(inputs, bias, std::plus());
  return recurrence.run(
      first + 3, units, [&](const Expr &time, ArrayRef<Tensor> states) -> Expected<Tensors> {
        TENCAST_TRY(Tensor products, recurrence.multiply(states[0], first + 1, units));
        return Tensors{node.binary(products, recurrence.getStep(inputs, time),
                                   [&](Scalar a, Scalar b) { return activate(a + b); })};
      });
}

template <typename Options>
Expected<Tensor> runOneRnn(Node &node, Layout layout) {
  return runForwards<Options>(
      node, layout, [](const Recurrence &recurrence) { return runRnn(recurrence, 1, 0); });
}

Expected<Tensor> lowerSequenceRnn(Node &node) {
  using Options = schema::SequenceRNNOptions;
  return runOneRnn<Options>(node, getSequenceLayout(node.getOptions<Options>().time_major()));
}

Expected<Tensor> lowerBidirectionalRnn(Node &node) {
  return runBothWays<schema::BidirectionalSequenceRNNOptions>(
      node, node.getInput(9), bool(node.getInput(10)), [](const Recurrence &recurrence) {
        size_t side = recurrence.isBackwards;
        return runRnn(recurrence, 1 + 4 * side, 10 + side);
      });
}

/// Each filter's feature joins its memory. A unit sums `rank` memories, weighted over time.
class Svdf {
public:
  explicit Svdf(const Recurrence &recurrence) : recurrence(recurrence), node(recurrence.node) {}

  Expected<Tensor> run() {
    TENCAST_CHECK(checkRank(node.getInput(2), 2, 2, "the weights over time"));
    filters = node.getInput(2).getExtent(0);
    TENCAST_CHECK(node.require(node.getInput(2).getExtent(1) - 1, "its memory is empty"));
    rank = node.getOptions<schema::SVDFOptions>().rank();
    TENCAST_TRY(units, node.divide(filters, rank, "the filters are not a multiple of the rank"));
    return isFloat(recurrence.input.type) ? runFloats() : runIntegers();
  }

private:
  /// `features` is `[1, batch, filters]`, in the state's type.
  Expected<Tensor> remember(const Tensor &features, const Tensor &weights) {
    Expr batch = features.getExtent(1);
    Expr length = weights.getExtent(1);
    if (node.getInput(4).type != features.type)
      return makeError("the state must be {0}", getInfo(features.type).name);
    TENCAST_TRY(Tensor memory, node.readState(4, {batch, filters, length}));
    TENCAST_TRY(memory, node.concat({node.sliceAxis(memory, 2, 1, length - 1),
                                     node.reshape(features, {batch, filters, 1})},
                                    2));
    TENCAST_CHECK(node.writeState(4, memory));
    Tensor terms = node.reshape(node.binary(node.widen(memory), weights, std::multiplies()),
                                {1, batch, units, rank, length});
    Tensor sums = node.squeeze(node.reduce(terms, {3, 4}, Reduction::Sum), {3, 4});
    TENCAST_TRY(Tensor bias, recurrence.getList(3, units));
    return bias ? node.binary(sums, bias, std::plus()) : sums;
  }

  Expected<Tensor> runFloats() {
    TENCAST_TRY(auto activate, recurrence.getActivation());
    TENCAST_TRY(Tensor features, recurrence.multiply(recurrence.input, 1, filters));
    TENCAST_TRY(Tensor weights, dequantizeWeights(node, 2));
    TENCAST_TRY(Tensor sums, remember(features, weights));
    return node.unary(sums, activate);
  }

  /// LiteRT applies no activation here: the output's range stands for it.
  Expected<Tensor> runIntegers() {
    TENCAST_TRY(QuantizedType input, node.getInputType(0));
    TENCAST_TRY(QuantizedType featureWeights, node.getInputType(1));
    TENCAST_TRY(QuantizedType timeWeights, node.getInputType(2));
    TENCAST_TRY(QuantizedType state, node.getInputType(4));
    TENCAST_TRY(QuantizedType output, node.getOutputType());
    if (input.storage != ElementType::Int8 || featureWeights.storage != ElementType::Int8 ||
        state.zeroPoint != 0)
      return makeError("it needs an input and weights of int8, and a state whose zero point is 0");
    TENCAST_TRY(Tensor weights, recurrence.stackWeights(1, filters, recurrence.input.getExtent(2)));
    TENCAST_TRY(Tensor products,
                node.matmul(center(node, recurrence.input, node.getInputInfo(0).quantization),
                            node.transpose(node.widen(weights), {1, 0})));
    auto convert = [&](const Tensor &sums, float scale, const QuantizedType &type) {
      return node.map(sums.getShape(), [&](Point &at) {
        return toStorage(rescale(at.read(sums), scale / type.scale), type);
      });
    };
    TENCAST_TRY(Tensor sums, remember(convert(products, input.scale * featureWeights.scale, state),
                                      node.getInput(2)));
    return convert(sums, state.scale * timeWeights.scale, output);
  }

  const Recurrence &recurrence;
  Node &node;
  Expr filters;
  Expr units;
  int64_t rank = 1;
};

Expected<Tensor> lowerSvdf(Node &node) {
  return runForwards<schema::SVDFOptions>(
      node, Layout::OneStep, [](const Recurrence &recurrence) { return Svdf(recurrence).run(); });
}

} // namespace

Operators getRecurrentOperators() {
  // The cells check which of an LSTM's many inputs are there.
  constexpr StringRef lstm = "n|nnnnnnnnnnnnnnnnnnnnnnn";
  constexpr StringRef bidirectionalLstm = "f|nnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnn";
  return {
      {"BIDIRECTIONAL_SEQUENCE_LSTM", bidirectionalLstm, lowerBidirectionalLstm,
       Operator::anyCount},
      {"BIDIRECTIONAL_SEQUENCE_RNN", "fnn==nn==|=nn", lowerBidirectionalRnn, Operator::anyCount},
      {"LSTM", lstm, lowerLstm, Operator::anyCount},
      {"RNN",
       "fnn==", [](Node &node) { return runOneRnn<schema::RNNOptions>(node, Layout::OneStep); }},
      {"SVDF", "nnnn?n", lowerSvdf},
      {"UNIDIRECTIONAL_SEQUENCE_LSTM", lstm, lowerSequenceLstm},
      {"UNIDIRECTIONAL_SEQUENCE_RNN", "fnn==", lowerSequenceRnn},
  };
}

} // namespace tencast::tflite
