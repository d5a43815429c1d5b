// Reads a tensor as the only initializer of a model, so that it may be stored in any way that a
// weight may.
#include "import/onnx/TensorFile.h"

#include "import/onnx/Model.h"
#include "import/onnx/tencast_onnx.pb.h"
#include "interpreter/Interpreter.h"

namespace tencast::onnx {

static Expected<Model> wrapInModel(const Source &source) {
  StringRef bytes = source.buffer->getBuffer();
  proto::ModelProto wrapper;
  wrapper.add_opset_import();
  proto::TensorProto &tensor = *wrapper.mutable_graph()->add_initializer();
  if (bytes.empty())
    return makeError("the file is empty");
  if (!llvm::isInt<31>(static_cast<int64_t>(bytes.size())))
    return makeError("the file is past the limit of 1 GB; use a .npy file");
  if (!tensor.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())) ||
      !tensor.has_data_type())
    return makeError("the file is truncated, or is not an ONNX tensor");
  return Model::parse(
      {llvm::MemoryBuffer::getMemBufferCopy(wrapper.SerializeAsString()), source.path});
}

Expected<NamedTensor> readTensor(const Source &source) {
  TENCAST_TRY(Model model, wrapInModel(source));
  const proto::TensorProto &stored = model.getProto().graph().initializer(0);

  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  context.loadDialect<graph::GraphDialect>();
  graph::Builder builder(mlir::UnknownLoc::get(&context), &context);
  mlir::OwningOpRef<mlir::ModuleOp> module = mlir::ModuleOp::create(builder.getLoc());
  builder.setInsertionPointToEnd(module->getBody());
  TENCAST_TRY(Tensor loaded, model.load(builder, stored, "tensor"));
  TENCAST_TRY(HostTensor value, interpreter::evaluateConstant(loaded.value));

  // The value may be unaligned, and may belong to the context.
  value.type = loaded.type;
  TENCAST_TRY(HostTensor copy, value.copy());
  return NamedTensor{stored.name(), std::move(copy)};
}

} // namespace tencast::onnx
