// ONNX's numbers for element types.
#pragma once

#include "import/Tensor.h"
#include "import/onnx/Importer.h"

namespace tencast::onnx {

/// The element type that ONNX numbers `dataType`.
Expected<ElementType> getElementType(int64_t dataType);
int32_t getDataType(ElementType type);

} // namespace tencast::onnx
