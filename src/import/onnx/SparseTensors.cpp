// Writes a sparse tensor's values into zeros.
#include "import/onnx/SparseTensors.h"

#include "import/KnownValues.h"
#include "import/onnx/tencast_onnx.pb.h"
#include "interpreter/Interpreter.h"

#include <cstdlib>

namespace tencast::onnx {
namespace {

/// A few bytes of a model can ask for any size.
constexpr int64_t maxDenseBytes = int64_t(1) << 30;

/// Where in the dense tensor each value lies. An index is either that, or a position.
Expected<Ints> getOffsets(const Tensor &indices, int64_t valueCount, ArrayRef<Expr> shape) {
  bool isFlat = indices.getShape() == ArrayRef<Expr>(Expr(valueCount));
  Exprs extents = isFlat ? Exprs{product(shape)} : Exprs(shape);
  if (indices.type != ElementType::Int64 ||
      (!isFlat && indices.getShape() != ArrayRef<Expr>({valueCount, std::ssize(shape)})))
    return makeError("its indices are {0}{1}, but must be int64[{2}] or int64[{2}, {3}]",
                     getInfo(indices.type).name, describe(indices.getShape()), valueCount,
                     shape.size());
  TENCAST_TRY(Ints numbers, evaluateNumbers<int64_t>(indices));
  Ints offsets(valueCount, 0);
  for (auto [i, index] : llvm::enumerate(numbers)) {
    int64_t extent = extents[i % extents.size()].getConstantTerm();
    if (index < 0 || index >= extent)
      return makeError("the index {0} is out of range for the shape {1}", index, describe(shape));
    int64_t &offset = offsets[i / extents.size()];
    offset = offset * extent + index;
  }
  return offsets;
}

} // namespace

Expected<Tensor> loadSparse(const Model &model, graph::Builder &builder,
                            const proto::SparseTensorProto &sparse, StringRef name) {
  Exprs shape(sparse.dims().begin(), sparse.dims().end());
  TENCAST_CHECK(checkShape(shape));
  TENCAST_TRY(Tensor values, model.load(builder, sparse.values(), name));
  if (values.getRank() != 1)
    return makeError("its values have the shape {0}, but must be a list",
                     describe(values.getShape()));
  int64_t width = getInfo(values.type).bytes;
  int64_t size = product(shape).getConstantTerm() * width;
  if (size > maxDenseBytes)
    return makeError("a sparse tensor of the shape {0} is past the limit of 1 GiB when dense",
                     describe(shape));
  // calloc leaves the pages that hold no value untouched.
  std::shared_ptr<char> dense(static_cast<char *>(std::calloc(size + 1, 1)), std::free);
  if (!dense)
    return makeError("out of memory: a sparse tensor needs {0} bytes when dense", size);

  if (int64_t count = values.getExtent(0).getConstantTerm(); count != 0) {
    TENCAST_TRY(Tensor indices, model.load(builder, sparse.indices(), name));
    TENCAST_TRY(Ints offsets, getOffsets(indices, count, shape));
    TENCAST_TRY(HostTensor elements, interpreter::evaluateConstant(values.value));
    for (int64_t i = 0; i < count; ++i)
      std::memcpy(dense.get() + offsets[i] * width, elements.data.get() + i * width, width);
  }
  auto type = graph::TensorType::get(shape, graph::getElementType(values.value));
  return Tensor{builder.constant(type, {dense, size}, name), values.type};
}

} // namespace tencast::onnx
