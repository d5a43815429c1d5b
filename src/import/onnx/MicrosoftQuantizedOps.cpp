// The operators that ONNX Runtime's quantisers write, in terms of the standard ones.
#include "import/onnx/MatMulBnb4.h"
#include "import/onnx/Node.h"

namespace tencast::onnx {
namespace {

/// The input at `first`, which its scale and its zero point follow.
Expected<Tensor> dequantize(Node &node, size_t first) {
  return node.call("DequantizeLinear",
                   {node.getInput(first), node.getInput(first + 1), node.getInput(first + 2)});
}

/// By the scale at `first` and the zero point after it, whose type is otherwise `type`.
Expected<Tensor> quantize(Node &node, const Tensor &y, size_t first, ElementType type) {
  Tensor zeroPoint = node.getInput(first + 1);
  return node.call("QuantizeLinear",
                   {y, node.getInput(first), zeroPoint ? zeroPoint : node.fill({}, type, 0)});
}

/// Gives the node the outputs of another operator.
Expected<Tensor> forward(Node &node, StringRef type, ArrayRef<Tensor> operands,
                         ArrayRef<Node::Setting> settings) {
  TENCAST_TRY(Tensors outputs,
              node.call(type, operands, settings, std::max<size_t>(node.getOutputs().size(), 1)));
  for (auto [index, output] : llvm::enumerate(outputs))
    node.setOutput(index, output);
  return outputs.front();
}

/// `type` on `count` quantised inputs, with the attributes `settings`.
auto inFloats(StringRef type, size_t count, const SmallVector<Node::Setting> &settings = {}) {
  return [=](Node &node) -> Expected<Tensor> {
    Tensors operands(count);
    for (auto [index, operand] : llvm::enumerate(operands)) {
      TENCAST_TRY(operand, dequantize(node, 3 * index));
    }
    TENCAST_TRY(Tensor y, node.call(type, operands, settings));
    return quantize(node, y, 3 * count, node.getInput(0).type);
  };
}

auto pooling(StringRef type, const SmallVector<Node::Setting> &settings = {}) {
  return [=](Node &node) -> Expected<Tensor> {
    TENCAST_TRY(Tensor x, dequantize(node, 0));
    TENCAST_CHECK(checkMinRank(x, 3));
    Ints order = getAxisRange(0, x.getRank());
    if (node.getFlag("channels_last"))
      std::rotate(order.begin() + 1, order.end() - 1, order.end());
    TENCAST_TRY(Tensor y, node.call(type, node.transpose(x, order), settings));
    return quantize(node, node.transpose(y, graph::invertPermutation(order)), 3,
                    node.getInput(0).type);
  };
}

Expected<Tensor> lowerQLinearSoftmax(Node &node) {
  TENCAST_TRY(Tensor x, dequantize(node, 0));
  TENCAST_TRY(int64_t opset, node.getCount("opset", 0));
  TENCAST_TRY(Tensors y, node.call("Softmax", x, {{"axis", node.getInt("axis", -1)}}, 1, opset));
  return quantize(node, y[0], 3, node.getInput(0).type);
}

Expected<Tensor> lowerQLinearConcat(Node &node) {
  if (node.getInputs().size() % 3 != 2)
    return makeError("each part needs a scale and a zero point");
  Tensors parts;
  for (size_t first = 2; first < node.getInputs().size(); first += 3) {
    TENCAST_TRY(Tensor part, dequantize(node, first));
    TENCAST_TRY(parts.emplace_back(), quantize(node, part, 0, node.getInput(1).type));
  }
  return node.call("Concat", parts, {{"axis"}});
}

Expected<Tensor> lowerQLinearWhere(Node &node) {
  TENCAST_TRY(Tensor yes, dequantize(node, 1));
  TENCAST_TRY(Tensor no, dequantize(node, 4));
  TENCAST_TRY(Tensor y, node.call("Where", {node.getInput(0), yes, no}));
  return quantize(node, y, 7, node.getInput(1).type);
}

/// Integer sums as floats. The second scale may be one for each column.
Expected<Tensor> scaleSums(Node &node, const Tensor &sums, const Tensor &lhsScale,
                           const Tensor &rhsScale, double alpha = 1) {
  TENCAST_TRY(Tensor scale,
              node.elementwise({lhsScale, rhsScale}, ElementType::Float32,
                               [&](ArrayRef<Scalar> x) { return x[0] * alpha * x[1]; }));
  TENCAST_CHECK(node.requireBroadcastable(scale, sums.getShape(), "a scale"));
  return node.binary(node.cast(sums, scale.type), scale, std::multiplies());
}

Expected<Tensor> addColumnBias(Node &node, const Tensor &y, const Tensor &bias) {
  if (!bias)
    return y;
  TENCAST_CHECK(node.requireBroadcastable(bias, y.getShape(), "the bias"));
  return node.binary(y, bias, std::plus());
}

Expected<Tensor> lowerQGemm(Node &node) {
  ArrayRef<Tensor> in = node.getInputs();
  Tensors operands{in[0], in[3], in[2], in[5]};
  for (auto [matrix, flag] : llvm::zip(operands, std::array{"transA", "transB"})) {
    TENCAST_CHECK(checkRank(matrix, 2, 2, "a matrix"));
    if (node.getFlag(flag))
      matrix = node.transpose(matrix, {1, 0});
  }
  TENCAST_TRY(Tensor sums, node.call("MatMulInteger", operands));
  TENCAST_TRY(sums, addColumnBias(node, sums, node.getInput(6)));
  TENCAST_TRY(Tensor y, scaleSums(node, sums, in[1], in[4], node.getFloat("alpha", 1)));
  return node.getInput(7) ? quantize(node, y, 7, in[0].type) : y;
}

/// Takes the inputs of MatMulIntegerToFloat.
Expected<Tensor> multiplyToFloat(Node &node, Tensors in) {
  in.resize(7);
  TENCAST_TRY(Tensor sums, node.call("MatMulInteger", {in[0], in[1], in[4], in[5]}));
  TENCAST_TRY(Tensor y, scaleSums(node, sums, in[2], in[3]));
  TENCAST_TRY(y, addColumnBias(node, y, in[6]));
  return node.cast(y, in[3].type);
}

Expected<Tensor> lowerDynamicQuantizeMatMul(Node &node) {
  TENCAST_TRY(Tensors a, node.call("DynamicQuantizeLinear", node.getInput(0), {}, 3));
  return multiplyToFloat(node, {a[0], node.getInput(1), a[1], node.getInput(2), a[2],
                                node.getInput(3), node.getInput(4)});
}

/// The first `count` numbers of `bits` each in the rows of bytes, the lowest bits first.
Expected<Tensor> unpackRows(Node &node, const Tensor &bytes, int64_t bits, const Expr &count) {
  if (bytes.type != ElementType::UInt8 || !llvm::is_contained({2, 4, 8}, bits))
    return makeError("only uint8 with 2, 4 or 8 'bits' is supported");
  int64_t axis = bytes.getRank() - 1;
  int64_t perByte = 8 / bits;
  TENCAST_CHECK(node.require(bytes.getExtent(axis) * perByte - count, "a packed row is too short"));
  return node.map(replace(bytes.getShape(), axis, count), [&](Point &at) {
    Scalar byte = at.read(bytes, replace(at.getPosition(), axis, floorDiv(at[axis], perByte)));
    Scalar shift = at.index(mod(at[axis], perByte) * bits, byte.getType());
    return byte.apply<arith::ShRUIOp>(shift) & double((1 << bits) - 1);
  });
}

/// Blocks along the last axis of packed bytes, which hold `count` numbers in each row.
Expected<Tensor> dequantizePacked(Node &node, const Tensor &bytes, const Expr &count,
                                  const Tensor &scales, Tensor zeroPoints, int64_t blockSize) {
  int64_t bits = node.getInt("bits", 4);
  TENCAST_TRY(Tensor codes, unpackRows(node, bytes, bits, count));
  int64_t axis = codes.getRank() - 1;
  Exprs blocks = replace(codes.getShape(), axis, ceilDiv(count, blockSize));
  if (!zeroPoints) {
    zeroPoints = node.fill(blocks, codes.type, 1 << (bits - 1));
  } else if (!isFloat(zeroPoints.type)) {
    Exprs packed = replace(blocks, axis, ceilDiv(blocks.back() * bits, 8));
    TENCAST_CHECK(node.requireEqual(zeroPoints.getElementCount(), product(packed),
                                    "the zero points do not fit the blocks"));
    TENCAST_TRY(zeroPoints,
                unpackRows(node, node.reshape(zeroPoints, packed), bits, blocks.back()));
  }
  Tensors parameters{scales, zeroPoints};
  for (Tensor &parameter : parameters) {
    TENCAST_CHECK(node.requireEqual(parameter.getElementCount(), product(blocks),
                                    "the scales or the zero points do not fit the blocks"));
    parameter = node.reshape(parameter, blocks);
  }
  ElementType type = getComputeType(scales.type);
  return node.map(codes.getShape(), [&](Point &at) {
    Exprs block = replace(at.getPosition(), axis, floorDiv(at[axis], blockSize));
    Scalar code = at.read(codes).to(ElementType::Int32);
    Scalar zero = at.read(parameters[1], block);
    Scalar centered = isFloat(zero.getType()) ? code.to(type) - zero.to(type)
                                              : (code - zero.to(ElementType::Int32)).to(type);
    return centered * at.read(parameters[0], block).to(type);
  });
}

Expected<Tensor> lowerMatMulNBits(Node &node) {
  node.ignore({"accuracy_level"}); // It allows less precision, and asks for none.
  if (node.getInput(4) || node.getFlag("weight_prepacked"))
    return makeError("'g_idx' and 'weight_prepacked' are not supported");
  TENCAST_TRY(int64_t depth, node.getCount("K", 0));
  TENCAST_TRY(int64_t columns, node.getCount("N", 0));
  TENCAST_TRY(int64_t blockSize, node.getCount("block_size", 0));
  TENCAST_TRY(int64_t bits, node.getCount("bits", 4));
  Exprs packed{columns,
               ceilDiv(ceilDiv(depth, blockSize) * blockSize * std::min<int64_t>(bits, 8), 8)};
  TENCAST_CHECK(node.requireEqual(node.getInput(1).getElementCount(), product(packed),
                                  "B does not fit 'K', 'N', 'bits' and 'block_size'"));
  TENCAST_TRY(Tensor weights, dequantizePacked(node, node.reshape(node.getInput(1), packed), depth,
                                               node.getInput(2), node.getInput(3), blockSize));
  TENCAST_TRY(Tensor y, node.matmul(node.getInput(0), node.transpose(weights, {1, 0})));
  TENCAST_TRY(y, addColumnBias(node, y, node.getInput(5)));
  return node.cast(y, node.getInput(0).type);
}

Expected<Tensor> lowerGatherBlockQuantized(Node &node) {
  Tensor data = node.getInput(0);
  Tensor indices = node.getInput(1);
  Tensor scales = node.getInput(2);
  Tensor zeroPoints = node.getInput(3);
  TENCAST_TRY(int64_t blockSize, node.getCount("block_size", 128));
  TENCAST_TRY(int64_t axis, normalizeAxis(node.getInt("quantize_axis", 1), data.getRank()));
  TENCAST_TRY(int64_t gathered, normalizeAxis(node.getInt("gather_axis", 0), data.getRank()));
  TENCAST_TRY(int64_t bits, node.getCount("bits", 4));
  bool isPacked = data.type == ElementType::UInt8;
  if (isPacked && axis != data.getRank() - 1)
    return makeError("uint8 must be quantised along its last axis");
  auto gather = [&](const Tensor &table) {
    return node.call("Gather", {table, indices}, {{"axis", gathered}});
  };

  // Where each row has parameters of its own, only the rows that are asked for are dequantised.
  auto hasRows = [&](const Tensor &part) {
    return !part || (part.getRank() == data.getRank() &&
                     part.getExtent(gathered) == data.getExtent(gathered));
  };
  bool gathersFirst = gathered != axis && hasRows(scales) && hasRows(zeroPoints);
  if (gathersFirst) {
    for (Tensor *part : {&data, &scales, &zeroPoints}) {
      if (*part) {
        TENCAST_TRY(*part, gather(*part));
      }
    }
    axis += axis > gathered ? indices.getRank() - 1 : 0;
  }
  TENCAST_TRY(Tensor values, isPacked
                                 ? dequantizePacked(node, data, data.getExtent(axis) * (8 / bits),
                                                    scales, zeroPoints, blockSize)
                                 : node.call("DequantizeLinear", {data, scales, zeroPoints},
                                             {{"axis", axis}, {"block_size", blockSize}}));
  values = node.cast(values, scales.type);
  return gathersFirst ? values : gather(values);
}

Expected<Tensor> lowerQAttention(Node &node) {
  auto in = [&](size_t index) { return node.getInput(index); };
  TENCAST_TRY(Tensor x, node.call("DequantizeLinear", {in(0), in(3), in(6)}));
  TENCAST_TRY(Tensor weights, node.call("DequantizeLinear", {in(1), in(4), in(7)}));
  return forward(node, "com.microsoft.Attention", {x, weights, in(2), in(5), in(8)},
                 {{"do_rotary"},
                  {"mask_filter_value"},
                  {"num_heads"},
                  {"past_present_share_buffer"},
                  {"scale"},
                  {"unidirectional"}});
}

Expected<Tensor> lowerQEmbedLayerNormalization(Node &node) {
  // Three tables, then the gain and the shift. Their scales follow the mask, and then zero points.
  Tensors operands(node.getInputs().take_front(8));
  for (size_t index = 2; index < 7; ++index) {
    if (operands[index]) {
      TENCAST_TRY(operands[index],
                  node.call("DequantizeLinear", {operands[index], node.getInput(index + 6),
                                                 node.getInput(index + 11)}));
    }
  }
  return forward(node, "com.microsoft.EmbedLayerNormalization", operands, {{"epsilon"}});
}

/// The inputs and the state stay floats.
Expected<Tensor> lowerDynamicQuantizeLstm(Node &node) {
  Tensors operands(node.getInputs().take_front(8));
  for (size_t index : {1, 2}) {
    TENCAST_CHECK(checkRank(operands[index], 3, 3, "a weight"));
    Tensors terms{node.transpose(operands[index], {0, 2, 1})};
    for (const Tensor &parameter : node.getInputs().slice(6 + 2 * index, 2)) {
      TENCAST_CHECK(checkRank(parameter, 0, 2, "a scale or a zero point"));
      terms.push_back(node.alignTo(parameter, 0, 3));
    }
    TENCAST_TRY(operands[index], node.elementwise(terms, terms[1].type, [](ArrayRef<Scalar> x) {
      Scalar code = x[0].to(ElementType::Int32);
      Scalar centered = code - x[2].to(ElementType::Int32);
      return centered.to(x[1].getType()) * x[1];
    }));
  }
  return forward(node, "LSTM", operands,
                 {{"activation_alpha"},
                  {"activation_beta"},
                  {"activations"},
                  {"clip"},
                  {"direction"},
                  {"hidden_size"},
                  {"input_forget"}});
}

auto renamed(StringRef type) {
  return [=](Node &node) { return node.call(type, node.getInputs(), {{"axis"}}); };
}

} // namespace

Operators getMicrosoftQuantizedOperators() {
  constexpr StringRef unary = "if=?f|=";
  constexpr StringRef binary = "if=?=f=?f|=";
  return {
      {"com.microsoft.DequantizeLinear", "Nf|=", renamed("DequantizeLinear")},
      {"com.microsoft.DynamicQuantizeLSTM", "fiif?x?f?f?f?fifi", lowerDynamicQuantizeLstm},
      {"com.microsoft.DynamicQuantizeMatMul", "fif|if", lowerDynamicQuantizeMatMul},
      {"com.microsoft.GatherBlockQuantized", "Nxf|=", lowerGatherBlockQuantized},
      {"com.microsoft.MatMulBnb4", "fi=", lowerMatMulBnb4},
      {"com.microsoft.MatMulIntegerToFloat", "iif<|=if",
       [](Node &node) { return multiplyToFloat(node, Tensors(node.getInputs())); }},
      {"com.microsoft.MatMulNBits", "fi=|nx=", lowerMatMulNBits},
      {"com.microsoft.QAttention", "iifff|xiif", lowerQAttention},
      {"com.microsoft.QEmbedLayerNormalization", "xx?iii?iix?fff?ffiii?ii",
       lowerQEmbedLayerNormalization},
      {"com.microsoft.QGemm", "if=ifi|xfi", lowerQGemm},
      {"com.microsoft.QLinearAdd", binary, inFloats("Add", 2)},
      {"com.microsoft.QLinearAveragePool", unary,
       pooling("AveragePool", {{"auto_pad"},
                               {"ceil_mode"},
                               {"count_include_pad"},
                               {"kernel_shape"},
                               {"pads"},
                               {"strides"}})},
      {"com.microsoft.QLinearConcat", "fiifi|n*", lowerQLinearConcat},
      {"com.microsoft.QLinearGlobalAveragePool", unary, pooling("GlobalAveragePool")},
      {"com.microsoft.QLinearLeakyRelu", unary, inFloats("LeakyRelu", 1, {{"alpha"}})},
      {"com.microsoft.QLinearMul", binary, inFloats("Mul", 2)},
      {"com.microsoft.QLinearSigmoid", unary, inFloats("Sigmoid", 1)},
      {"com.microsoft.QLinearSoftmax", unary, lowerQLinearSoftmax},
      {"com.microsoft.QLinearWhere", "bifiififi", lowerQLinearWhere},
      {"com.microsoft.QuantizeLinear", "ff|N", renamed("QuantizeLinear")},
  };
}

} // namespace tencast::onnx
