// The operator WHILE.
#pragma once

#include "import/tflite/Node.h"

namespace tencast::tflite {

Expected<Tensor> lowerWhile(Node &node);

} // namespace tencast::tflite
