// Reading TFLite (LiteRT) models into the graph dialect.
#pragma once

#include "import/Frontend.h"

namespace tencast::tflite {

const importer::Frontend &getFrontend();

} // namespace tencast::tflite
