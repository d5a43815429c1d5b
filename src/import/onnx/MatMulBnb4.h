// The product with bitsandbytes' 4-bit floats. It belongs to the table of ONNX Runtime's
// quantisation.
#pragma once

#include "import/onnx/Node.h"

namespace tencast::onnx {

Expected<Tensor> lowerMatMulBnb4(Node &node);

} // namespace tencast::onnx
