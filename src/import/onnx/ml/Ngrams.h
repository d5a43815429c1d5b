// TfIdfVectorizer, which counts the n-grams of a pool in rows of tokens.
#pragma once

#include "import/onnx/Node.h"

namespace tencast::onnx {

Expected<Tensor> lowerTfIdfVectorizer(Node &node);

} // namespace tencast::onnx
