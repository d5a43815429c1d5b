// The operators that the importer knows, for the documentation.
#pragma once

#include "import/Frontend.h"

namespace tencast::onnx {

importer::OperatorFamilies listOperators();

} // namespace tencast::onnx
