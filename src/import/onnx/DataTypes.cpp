// The table of ONNX's element types.
#include "import/onnx/DataTypes.h"

#include "import/onnx/tencast_onnx.pb.h"

namespace tencast::onnx {
namespace {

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

} // namespace tencast::onnx
