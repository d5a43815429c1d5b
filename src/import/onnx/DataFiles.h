// The files in which a model or a tensor keeps its external data.
#pragma once

#include "import/Source.h"

#include <set>

namespace tencast::onnx {

/// Unlike a summary, these need no model that imports, and the files need not exist. Bytes that do
/// not parse give none.
std::set<std::string> listDataFilesOfModel(const importer::Source &source);
std::set<std::string> listDataFilesOfTensor(const importer::Source &source);

} // namespace tencast::onnx
