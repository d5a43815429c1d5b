// ONNX's element types, and the limits on shapes.
#include "import/onnx/Tensor.h"

#include "import/onnx/tencast_onnx.pb.h"

#include "llvm/ADT/StringExtras.h"

namespace tencast::onnx {
namespace {

constexpr size_t maxRank = 32;
/// Leaves room to multiply by an element's size, and to add sizes, in 64 bits.
constexpr int64_t maxElementCount = int64_t(1) << 48;

using Proto = proto::TensorProto;
constexpr auto elementTypes = std::to_array<std::pair<int, ElementType>>({
    {Proto::BOOL, ElementType::Bool},
    {Proto::INT8, ElementType::Int8},
    {Proto::INT16, ElementType::Int16},
    {Proto::INT32, ElementType::Int32},
    {Proto::INT64, ElementType::Int64},
    {Proto::UINT8, ElementType::UInt8},
    {Proto::UINT16, ElementType::UInt16},
    {Proto::UINT32, ElementType::UInt32},
    {Proto::UINT64, ElementType::UInt64},
    {Proto::FLOAT16, ElementType::Float16},
    {Proto::BFLOAT16, ElementType::BFloat16},
    {Proto::FLOAT, ElementType::Float32},
    {Proto::DOUBLE, ElementType::Float64},
    {Proto::INT4, ElementType::Int4},
    {Proto::UINT4, ElementType::UInt4},
    {Proto::INT2, ElementType::Int2},
    {Proto::UINT2, ElementType::UInt2},
    {Proto::FLOAT8E4M3FN, ElementType::Float8E4M3FN},
    {Proto::FLOAT8E4M3FNUZ, ElementType::Float8E4M3FNUZ},
    {Proto::FLOAT8E5M2, ElementType::Float8E5M2},
    {Proto::FLOAT8E5M2FNUZ, ElementType::Float8E5M2FNUZ},
    {Proto::FLOAT8E8M0, ElementType::Float8E8M0},
    {Proto::FLOAT6E2M3, ElementType::Float6E2M3},
    {Proto::FLOAT6E3M2, ElementType::Float6E3M2},
    {Proto::FLOAT4E2M1, ElementType::Float4E2M1},
});

} // namespace

Interval getLimits(ElementType type) {
  if (type == ElementType::Bool)
    return {0, 1};
  int64_t bits = getInfo(type).bits;
  if (isSigned(type))
    return {llvm::minIntN(bits), llvm::maxIntN(bits)};
  return {0, llvm::maxIntN(std::min<int64_t>(bits + 1, 64))};
}

Expected<ElementType> getElementType(int64_t dataType) {
  for (auto [number, type] : elementTypes)
    if (number == dataType)
      return type;
  if (!llvm::isInt<32>(dataType) || !Proto::DataType_IsValid(static_cast<int>(dataType)))
    return makeError("element type {0} is not supported", dataType);
  return makeError("element type {0} is not supported",
                   StringRef(Proto::DataType_Name(static_cast<Proto::DataType>(dataType))).lower());
}

int32_t getDataType(ElementType type) {
  return llvm::find_if(elementTypes, [&](const auto &row) { return row.second == type; })->first;
}

Error checkShape(ArrayRef<Expr> shape) {
  if (shape.size() > maxRank)
    return makeError("rank {0} is past the limit of {1}", shape.size(), maxRank);
  int64_t count = 1;
  for (const Expr &extent : shape) {
    int64_t least = extent.asConstant().value_or(1);
    if (least < 0)
      return makeError("the shape {0} has a negative extent", describe(shape));
    if (llvm::MulOverflow(count, std::max<int64_t>(least, 1), count) || count > maxElementCount)
      return makeError("the shape {0} is past the limit of 2^48 elements", describe(shape));
  }
  return Error::success();
}

std::string describe(ArrayRef<Expr> shape) {
  return "[" + llvm::join(llvm::map_range(shape, [](const Expr &e) { return e.str(); }), ", ") +
         "]";
}

} // namespace tencast::onnx
