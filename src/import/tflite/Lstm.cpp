// The LSTM's cell, with its optional parts: peepholes, layer normalisation, a projection, and an
// input gate that is coupled to the forget gate. The gates' matrices are stacked into one product.
#include "import/tflite/Recurrence.h"
#include "import/tflite/Sigmoids.h"

namespace tencast::tflite {
namespace {

/// The operands, with their shapes checked.
class LstmCell {
protected:
  enum Gate : uint8_t { Input, Forget, Candidate, Output };
  /// Offsets from `LstmOperands::weights`.
  enum Operand : uint8_t {
    InputWeights = 0,
    RecurrentWeights = 4,
    Peepholes = 8,
    Biases = 11,
    Projection = 15,
    ProjectionBias
  };

  LstmCell(const Recurrence &recurrence, const LstmOperands &operands)
      : recurrence(recurrence), operands(operands), node(recurrence.node),
        firstGate(node.getInput(operands.weights) ? Input : Forget) {}

  Error readOperands() {
    Tensor recurrent = node.getInput(operands.weights + RecurrentWeights + Output);
    if (!recurrent || recurrent.getRank() != 2)
      return makeError("its recurrent weights must be matrices");
    cells = recurrent.getExtent(0);
    outputs = recurrent.getExtent(1);
    projects = bool(node.getInput(operands.weights + Projection));
    if (!projects && cells != outputs)
      return makeError("it has {0} cells and {1} outputs, but no projection", cells, outputs);
    for (int gate = firstGate; gate <= Output; ++gate) {
      TENCAST_TRY(biases[gate], recurrence.getList(operands.weights + Biases + gate, cells));
      if (!biases[gate])
        return makeError("a gate has no bias");
      if (gate != Candidate) {
        TENCAST_TRY(peepholes[gate], recurrence.getList(getPeepholeIndex(gate), cells));
      }
      if (operands.norms) {
        TENCAST_TRY(norms[gate], recurrence.getList(*operands.norms + gate, cells));
      }
    }
    return recurrence.getList(operands.weights + ProjectionBias, outputs).moveInto(projectionBias);
  }

  size_t getPeepholeIndex(int gate) const {
    return operands.weights + Peepholes + std::min<int>(gate, Candidate);
  }
  SmallVector<size_t> listGates(size_t first) const {
    return llvm::to_vector(llvm::seq<size_t>(first + firstGate, first + Output + 1));
  }
  Scalar readGate(Point &at, const Tensor &products, Gate gate) const {
    return at.read(products, {at[0], at[1] + cells * (gate - firstGate)});
  }

  const Recurrence &recurrence;
  const LstmOperands &operands;
  Node &node;
  Gate firstGate;
  Expr cells;
  Expr outputs;
  bool projects = false;
  std::array<Tensor, 4> biases;
  std::array<Tensor, 4> peepholes;
  std::array<Tensor, 4> norms;
  Tensor projectionBias;
};

/// The products with the inputs of all steps are one product before the loop.
class FloatLstm : LstmCell {
public:
  FloatLstm(const Recurrence &recurrence, const LstmOperands &operands)
      : LstmCell(recurrence, operands) {}

  Expected<Tensor> run() {
    TENCAST_CHECK(readOperands());
    TENCAST_TRY(activate, recurrence.getActivation());
    TENCAST_TRY(Tensor inputs,
                recurrence.multiplyInputs(listGates(operands.weights),
                                          listGates(operands.auxiliary.value_or(0)), cells));
    for (size_t state : {operands.states, operands.states + 1})
      if (!node.getInput(state) || node.getInput(state).type != inputs.type)
        return makeError("its states must have the type of its input");
    return recurrence.run({operands.states, operands.states + 1}, {outputs, cells},
                          [&](const Expr &time, ArrayRef<Tensor> states) {
                            return step(recurrence.getStep(inputs, time), states);
                          });
  }

private:
  static Scalar clip(const Scalar &x, float limit) {
    return limit > 0 ? clamp(x, -limit, limit) : x;
  }

  Tensor getGate(Gate gate, const Tensor &products, const Tensor &cell) {
    Tensor sums = node.map(cell.getShape(), [&](Point &at) {
      Scalar sum = readGate(at, products, gate);
      if (!peepholes[gate])
        return sum;
      Scalar weight = at.read(peepholes[gate]);
      return sum + weight * at.read(cell);
    });
    if (norms[gate]) {
      constexpr double epsilon = 1e-8;
      sums = node.binary(sums, node.mean(sums, 1), std::minus());
      Tensor variance = node.mean(node.binary(sums, sums, std::multiplies()), 1);
      sums = node.binary(sums, variance,
                         [](Scalar x, Scalar spread) { return x / sqrt(spread + epsilon); });
      sums = node.binary(sums, norms[gate], std::multiplies());
    }
    return node.binary(sums, biases[gate], [&](Scalar sum, Scalar bias) {
      return gate == Candidate ? activate(sum + bias) : 1 / (1 + exp(-(sum + bias)));
    });
  }

  Expected<Tensors> step(const Tensor &inputs, ArrayRef<Tensor> states) {
    TENCAST_TRY(
        Tensor products,
        recurrence.multiply(states[0], listGates(operands.weights + RecurrentWeights), cells));
    products = node.binary(products, inputs, std::plus());
    Tensor forget = getGate(Forget, products, states[1]);
    Tensor input = firstGate == Input ? getGate(Input, products, states[1])
                                      : node.unary(forget, [](Scalar kept) { return 1 - kept; });
    Tensor added = node.binary(input, getGate(Candidate, products, states[1]), std::multiplies());
    Tensor cell =
        node.binary(node.binary(forget, states[1], std::multiplies()), added,
                    [&](Scalar kept, Scalar more) { return clip(kept + more, operands.cellClip); });
    Tensor output = node.binary(getGate(Output, products, cell), cell,
                                [&](Scalar gate, Scalar x) { return gate * activate(x); });
    if (!projects)
      return Tensors{output, cell};
    TENCAST_TRY(output, recurrence.multiply(output, operands.weights + Projection, outputs));
    if (projectionBias)
      output = node.binary(output, projectionBias, std::plus());
    return Tensors{node.unary(output, [&](Scalar x) { return clip(x, operands.projectionClip); }),
                   cell};
  }

  Scalar (*activate)(Scalar) = nullptr;
};

/// Inputs and outputs of 8 bits, with gates and a cell of 16. The input's product is part of each
/// step, since those of all steps would not fit a microcontroller's memory.
class IntegerLstm : LstmCell {
public:
  IntegerLstm(const Recurrence &recurrence, const LstmOperands &operands)
      : LstmCell(recurrence, operands) {}

  Expected<Tensor> run() {
    TENCAST_CHECK(readOperands());
    TENCAST_CHECK(readTypes());
    for (int gate = firstGate; gate <= Output; ++gate)
      TENCAST_CHECK(readFactors(gate));
    return recurrence.run({operands.states, operands.states + 1}, {outputs, cells},
                          [&](const Expr &time, ArrayRef<Tensor> states) {
                            return step(recurrence.getStep(recurrence.input, time), states);
                          });
  }

private:
  /// A gate's sum is Q3.12, and the gate Q0.15.
  static constexpr int sumBits = 12;
  static constexpr int gateBits = 15;
  /// One for each gate's sum before it is normalised, and one for the output before its projection.
  static constexpr size_t intermediateCount = 5;

  /// From each product to the gate's sum.
  struct Factors {
    float input = 0;
    float recurrent = 0;
    float peephole = 0;
    float norm = 0;
  };

  static Scalar saturate16(const Scalar &x) { return clamp(x, INT16_MIN, INT16_MAX); }

  Expected<QuantizedType> getType(size_t input, ElementType storage) const {
    if (!node.getInput(input) || node.getInput(input).type != storage)
      return makeError("input {0} of an integer LSTM must be {1}", input, getInfo(storage).name);
    return node.getInputType(input);
  }

  /// Only its quantisation counts.
  Expected<QuantizedType> getIntermediate(size_t i) const {
    if (node.op.intermediates[i] < 0)
      return makeError("an intermediate tensor is missing");
    const TensorInfo &tensor = node.subgraph.tensors[node.op.intermediates[i]];
    TENCAST_CHECK(tensor.check());
    return getQuantizedType(tensor);
  }

  Error readTypes() {
    if (node.op.intermediates.size() != intermediateCount)
      return makeError("an integer LSTM is supported only with 16-bit gates, which takes {0} "
                       "intermediate tensors; it has {1}",
                       intermediateCount, node.op.intermediates.size());
    TENCAST_TRY(inputType, getType(0, ElementType::Int8));
    TENCAST_TRY(outputType, getType(operands.states, ElementType::Int8));
    TENCAST_TRY(cellType, getType(operands.states + 1, ElementType::Int16));
    TENCAST_TRY(hiddenType, getIntermediate(intermediateCount - 1));
    hiddenType.storage = ElementType::Int8;
    cellBits = -int(std::lround(std::log2(cellType.scale)));
    if (cellBits < 1 || cellBits > 24 ||
        std::abs(std::log2(cellType.scale) + float(cellBits)) > 1e-3F)
      return makeError("the cell's scale must be a power of 2 between 2^-24 and 2^-1");
    if (projects) {
      TENCAST_TRY(QuantizedType weights, getType(operands.weights + Projection, ElementType::Int8));
      projectionFactor = weights.scale * hiddenType.scale / outputType.scale;
      // LiteRT subtracts this zero point where it should add it, and then undoes that.
      hiddenType.zeroPoint = -hiddenType.zeroPoint;
    }
    return Error::success();
  }

  Error readFactors(int gate) {
    float unit = std::ldexp(1.0F, -sumBits);
    if (norms[gate]) {
      TENCAST_TRY(QuantizedType sum, getIntermediate(gate));
      TENCAST_TRY(QuantizedType norm, getType(*operands.norms + gate, ElementType::Int16));
      unit = sum.scale;
      factors[gate].norm = norm.scale;
    }
    TENCAST_TRY(QuantizedType input, getType(operands.weights + gate, ElementType::Int8));
    TENCAST_TRY(QuantizedType recurrent,
                getType(operands.weights + RecurrentWeights + gate, ElementType::Int8));
    factors[gate].input = input.scale * inputType.scale / unit;
    factors[gate].recurrent = recurrent.scale * outputType.scale / unit;
    if (peepholes[gate]) {
      TENCAST_TRY(QuantizedType peephole, getType(getPeepholeIndex(gate), ElementType::Int16));
      factors[gate].peephole = std::ldexp(peephole.scale, -cellBits) / unit;
    }
    return Error::success();
  }

  Expected<Tensor> multiply(const Tensor &x, const QuantizedType &type, ArrayRef<size_t> matrices,
                            const Expr &rows) {
    TENCAST_TRY(Tensor weights, recurrence.stackWeights(matrices, rows, x.getExtent(1)));
    Tensor centered = node.map(x.getShape(), [&](Point &at) { return center(at.read(x), type); });
    return node.matmul(centered, node.transpose(node.widen(weights), {1, 0}));
  }

  /// The mean has 10 more bits than the sums. LiteRT's variance is exact only for 2^n cells.
  Tensor normalize(Gate gate, const Tensor &sums) {
    constexpr int meanBits = 10;
    Tensor wide = node.cast(sums, ElementType::Int64);
    Tensor totals = node.reduce(wide, 1, Reduction::Sum);
    Tensor squares = node.reduce(node.binary(wide, wide, std::multiplies()), 1, Reduction::Sum);
    Tensor means = node.map(totals.getShape(), [&](Point &at) {
      Scalar total = at.read(totals) << meanBits;
      return total / at.index(cells);
    });
    double least = std::clamp<double>(std::trunc(10000 * factors[gate].norm), 1, INT32_MAX);
    Tensor variances = node.map(totals.getShape(), [&](Point &at) {
      Scalar mean = at.read(means);
      Scalar second = at.read(squares);
      second = second * at.index(floorDiv(1 << 2 * meanBits, maximum(cells, 1)));
      Scalar variance = ((second - mean * mean) >> 2 * meanBits).to(ElementType::Int32);
      return select(variance < 1, least, variance);
    });
    Tensor multipliers = node.unary(variances, [](Scalar x) { return inverseSqrt(x).first; });
    Tensor shifts = node.unary(variances, [](Scalar x) { return inverseSqrt(x).second; });
    return node.map(sums.getShape(), [&](Point &at) {
      Scalar x = at.read(sums) << meanBits;
      x = x - at.read(means).to(ElementType::Int32);
      Scalar multiplier = at.read(multipliers);
      x = rescale(x, multiplier, at.read(shifts));
      x = x * at.read(norms[gate]);
      x = shiftAwayFromZero(x + at.read(biases[gate]), meanBits);
      return saturate16(rescale(x, std::ldexp(double(factors[gate].norm), sumBits)));
    });
  }

  Tensor getGate(Gate gate, const Tensor &inputs, const Tensor &products, const Tensor &cell) {
    Tensor sums = node.map(cell.getShape(), [&](Point &at) {
      Scalar sum = readGate(at, inputs, gate);
      if (!norms[gate])
        sum = sum + at.read(biases[gate]);
      sum = saturate16(rescale(sum, factors[gate].input));
      sum = saturate16(sum + rescale(readGate(at, products, gate), factors[gate].recurrent));
      if (!peepholes[gate])
        return sum;
      Scalar weight = at.read(peepholes[gate]);
      return saturate16(sum + rescale(weight * at.read(cell), factors[gate].peephole));
    });
    return node.unary(norms[gate] ? normalize(gate, sums) : sums, [&](Scalar sum) {
      return gate == Candidate ? tanh16(sum, gateBits - sumBits) : logistic16(sum);
    });
  }

  /// The converter also writes scales that `tanh16` cannot take, and that LiteRT gets wrong.
  Scalar squashCell(const Scalar &state) const {
    constexpr int maxIntegerBits = 6;
    int integerBits = gateBits - cellBits;
    if (integerBits < 0)
      return tanh16(shiftAwayFromZero(state, -integerBits), 0);
    if (integerBits > maxIntegerBits)
      return tanh16(saturate16(state << (integerBits - maxIntegerBits)), maxIntegerBits);
    return tanh16(state, integerBits);
  }

  /// A limit that rounds to 0 is none.
  static Scalar clip(const Scalar &x, float limit, const QuantizedType &type) {
    double steps = std::trunc(std::min(limit / type.scale, float(getLimits(type.storage).max)));
    return steps > 0 ? clamp(x, -steps, steps) : x;
  }

  Expected<Tensors> step(const Tensor &x, ArrayRef<Tensor> states) {
    TENCAST_TRY(Tensor inputs, multiply(x, inputType, listGates(operands.weights), cells));
    TENCAST_TRY(Tensor products, multiply(states[0], outputType,
                                          listGates(operands.weights + RecurrentWeights), cells));
    Tensor before = node.widen(states[1]);
    auto makeGate = [&](Gate gate, const Tensor &cell) {
      return getGate(gate, inputs, products, cell);
    };
    Tensor forget = makeGate(Forget, before);
    Tensor input = firstGate == Input
                       ? makeGate(Input, before)
                       : node.unary(forget, [](Scalar kept) { return INT16_MAX - kept; });
    Tensor added =
        node.binary(input, makeGate(Candidate, before), [&](Scalar gate, Scalar candidate) {
          return shiftAwayFromZero(gate * candidate, 2 * gateBits - cellBits);
        });
    Tensor cell = node.binary(node.binary(forget, before, std::multiplies()), added,
                              [&](Scalar kept, Scalar more) {
                                return clip(saturate16(shiftAwayFromZero(kept, gateBits) + more),
                                            operands.cellClip, cellType);
                              });
    cell = node.cast(cell, ElementType::Int16);

    auto hiddenFactor = float(std::ldexp(1.0, -2 * gateBits) / hiddenType.scale);
    Tensor hidden =
        node.binary(makeGate(Output, node.widen(cell)), cell, [&](Scalar gate, Scalar state) {
          return rescale(gate * squashCell(state), hiddenFactor);
        });
    hidden = node.map(cell.getShape(),
                      [&](Point &at) { return toStorage(at.read(hidden), hiddenType); });
    if (!projects)
      return Tensors{hidden, cell};
    TENCAST_TRY(Tensor sums, multiply(hidden, hiddenType, operands.weights + Projection, outputs));
    if (projectionBias)
      sums = node.binary(sums, projectionBias, std::plus());
    return Tensors{node.map(sums.getShape(),
                            [&](Point &at) {
                              return clip(
                                  toStorage(rescale(at.read(sums), projectionFactor), outputType),
                                  operands.projectionClip, outputType);
                            }),
                   cell};
  }

  QuantizedType inputType;
  QuantizedType outputType;
  QuantizedType cellType;
  QuantizedType hiddenType;
  int cellBits = 0; ///< After the point.
  std::array<Factors, 4> factors;
  float projectionFactor = 0;
};

} // namespace

Expected<Tensor> runLstm(const Recurrence &recurrence, const LstmOperands &operands) {
  return isFloat(recurrence.input.type) ? FloatLstm(recurrence, operands).run()
                                        : IntegerLstm(recurrence, operands).run();
}

} // namespace tencast::tflite
