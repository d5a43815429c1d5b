// The constants of a file, as values of the IR.
#pragma once

#include "import/TensorBuilder.h"
#include "import/tflite/Model.h"

namespace tencast::tflite {

/// Dense bytes stay in the file. Sparse ones are expanded, packed ones are read through a map, and
/// those with a scale for each block become floats through one. `tensor` has been checked.
Expected<Tensor> loadConstant(Context &context, const Model &model, const Subgraph &subgraph,
                              const TensorInfo &tensor);

/// The dense form of a sparse tensor, whose elements take `width` bytes.
Expected<graph::Blob> densify(const TensorInfo &tensor, int64_t width);

} // namespace tencast::tflite
