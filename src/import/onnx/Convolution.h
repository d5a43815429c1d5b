// What plain, transposed and deformable convolutions share.
#pragma once

#include "import/Convolution.h"
#include "import/onnx/Window.h"

namespace tencast::onnx {

Expected<Window> readFilterWindow(Node &node, const Tensor &input, const Tensor &filter);
/// `input`, with the channels that the filter's groups need.
Expected<Tensor> conformToFilter(Node &node, const Tensor &input, const Tensor &filter,
                                 int64_t groups);
/// `bias` may be null.
Expected<Tensor> addBias(Node &node, const Tensor &y, const Tensor &bias);

Expected<Tensor> lowerDeformConv(Node &node);

} // namespace tencast::onnx
