// The types of tensors, and the checks of what a file declares of one.
#include "import/tflite/Model.h"

#include <cmath>

namespace tencast::tflite {
namespace {

Error checkQuantization(const TensorInfo &tensor) {
  const auto &[scales, zeroPoints, axis] = tensor.quantization;
  if (scales.size() != zeroPoints.size())
    return makeError("it has {0} scales, but {1} zero points", scales.size(), zeroPoints.size());
  if (scales.size() > 1 &&
      (axis < 0 || axis >= std::ssize(tensor.shape) || tensor.shape[axis] != std::ssize(scales)))
    return makeError("its {0} scales do not fit axis {1} of its shape {2}", scales.size(), axis,
                     describe(tensor.getShape(tensor.name)));
  // A channel of zeros may have a scale of 0.
  for (float scale : scales)
    if (!std::isfinite(scale) || scale < 0)
      return makeError("its scale, {0}, is not a positive number", llvm::format("%g", scale));
  for (int64_t zeroPoint : zeroPoints)
    if (!contains(getLimits(tensor.type), zeroPoint))
      return makeError("its zero point, {0}, is outside the range of {1}", zeroPoint,
                       getInfo(tensor.type).name);
  return Error::success();
}

Error checkTensor(const TensorInfo &tensor) {
  schema::TensorType type = tensor.raw->type();
  StringRef typeName = EnumNameTensorType(type);
  if (typeName.empty())
    return makeError("its type, number {0}, is unknown", int(type));
  if (!findElementType(type))
    return makeError("its type, {0}, is not supported", typeName.lower());
  if (getPackedBits(type) != 0 && !tensor.isConstant())
    return makeError("its type, {0}, is supported only for constants", typeName.lower());
  if (tensor.raw->external_buffer() != 0)
    return makeError("its data lies in another file, which is not supported");
  if (const schema::QuantizationParameters *parameters = tensor.raw->quantization())
    if (parameters->details_type() != schema::QuantizationDetails::NONE &&
        !(parameters->details_as_BlockwiseQuantization() && tensor.isConstant()))
      return makeError("its kind of quantisation is not supported");
  TENCAST_CHECK(checkShape(tensor.getShape(tensor.name)));
  return checkQuantization(tensor);
}

} // namespace

std::optional<ElementType> findElementType(schema::TensorType type) {
  using enum schema::TensorType;
  if (getPackedBits(type) != 0)
    return type == UINT4 ? ElementType::UInt8 : ElementType::Int8;
  if (type == COMPLEX64 || type == RESOURCE)
    return type == COMPLEX64 ? ElementType::UInt64 : ElementType::Int32;
  // NumPy has the same names.
  return parseElementType(StringRef(EnumNameTensorType(type)).lower());
}

int64_t getPackedBits(schema::TensorType type) {
  using enum schema::TensorType;
  if (type == INT2)
    return 2;
  return type == INT4 || type == UINT4 ? 4 : 0;
}

Error TensorInfo::check() const { return withContext("tensor '" + name + "'", checkTensor(*this)); }

Exprs TensorInfo::getShape(StringRef name) const {
  Exprs extents(shape.begin(), shape.end());
  Ints signature = toList(raw->shape_signature());
  if (signature.size() == shape.size() && !isConstant())
    for (auto [axis, extent] : llvm::enumerate(signature))
      if (extent == -1)
        extents[axis] = Expr::symbol((name + ":" + llvm::Twine(axis)).str());
  return extents;
}

} // namespace tencast::tflite
