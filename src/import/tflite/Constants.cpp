// Checks a constant's bytes against its shape, and decodes them.
#include "import/tflite/Constants.h"

#include "import/Bits.h"

namespace tencast::tflite {
namespace {

Expected<Tensor> loadElements(TensorBuilder &emitter, const Model &model,
                              const TensorInfo &tensor) {
  graph::Builder &builder = emitter.getBuilder();
  Exprs shape = tensor.getShape(tensor.name);
  int64_t width = getInfo(tensor.type).bytes;
  int64_t bits = getPackedBits(tensor.raw->type());
  int64_t size = ceilDiv(product(shape) * (bits ? bits : 8 * width), 8).getConstantTerm();
  auto stored = graph::TensorType::get(bits ? Exprs{size} : shape,
                                       graph::getScalarType(builder.getContext(), tensor.type));
  if (tensor.raw->sparsity()) {
    if (bits)
      return makeError("sparse tensors of {0} bits are not supported", bits);
    TENCAST_TRY(graph::Blob dense, densify(tensor, width));
    return Tensor{builder.constant(stored, dense, tensor.name), tensor.type};
  }
  // LiteRT lets a buffer be longer too.
  if (std::ssize(tensor.data) < size)
    return makeError("it has {0} bytes of data, but {1}{2} needs {3}", tensor.data.size(),
                     StringRef(EnumNameTensorType(tensor.raw->type())).lower(), describe(shape),
                     size);
  Value constant = builder.constant(stored, {{model.source.buffer, tensor.data.begin()}, size},
                                    tensor.name, model.absolutePath,
                                    tensor.data.data() - model.source.buffer->getBufferStart());
  if (!bits)
    return Tensor{constant, tensor.type};
  Tensor fields{unpackFields(builder, constant, shape, bits), tensor.type};
  if (!isSigned(tensor.type))
    return fields;
  auto sign = double(1 << (bits - 1));
  return emitter.unary(fields, [&](Scalar field) { return (field ^ sign) - sign; });
}

/// Other tensors hold a scale, and perhaps a zero point, for each block along the last axis.
Expected<Tensor> scaleBlocks(TensorBuilder &emitter, const Model &model, const Subgraph &subgraph,
                             const Tensor &codes, const schema::BlockwiseQuantization &blocks) {
  if (codes.getRank() == 0 || blocks.block_size() < 1)
    return makeError("it cannot have blocks of {0} elements", blocks.block_size());
  int64_t last = codes.getRank() - 1;
  Exprs shape =
      replace(codes.getShape(), last, ceilDiv(codes.getExtent(last), blocks.block_size()));
  auto load = [&](int32_t index) -> Expected<Tensor> {
    if (index < 0 || index >= std::ssize(subgraph.tensors) || !subgraph.tensors[index].isConstant())
      return makeError("its blocks' parameters, tensor {0}, are not a constant", index);
    TENCAST_CHECK(subgraph.tensors[index].check());
    TENCAST_TRY(Tensor list, loadElements(emitter, model, subgraph.tensors[index]));
    if (list.getElementCount() != product(shape))
      return makeError("it has {0} blocks, but parameters for {1}", product(shape),
                       list.getElementCount());
    return emitter.cast(emitter.reshape(list, shape), ElementType::Float32);
  };
  TENCAST_TRY(Tensor scales, load(blocks.scales()));
  TENCAST_TRY(Tensor zeroPoints, blocks.zero_points() < 0 ? Tensor() : load(blocks.zero_points()));
  return emitter.map(codes.getShape(), [&](Point &at) {
    Exprs block = replace(at.getPosition(), last, floorDiv(at[last], blocks.block_size()));
    Scalar code = at.read(codes).to(ElementType::Float32);
    if (zeroPoints)
      code = code - at.read(zeroPoints, block);
    return code * at.read(scales, block);
  });
}

} // namespace

Expected<Tensor> loadConstant(Context &context, const Model &model, const Subgraph &subgraph,
                              const TensorInfo &tensor) {
  TensorBuilder emitter(context, "constant", tensor.name);
  Expected<Tensor> constant = loadElements(emitter, model, tensor);
  const schema::QuantizationParameters *parameters = tensor.raw->quantization();
  if (constant && parameters && parameters->details_as_BlockwiseQuantization())
    constant = scaleBlocks(emitter, model, subgraph, *constant,
                           *parameters->details_as_BlockwiseQuantization());
  if (!constant)
    return withContext("tensor '" + tensor.name + "'", constant.takeError());
  return constant;
}

} // namespace tencast::tflite
