// The file that `tencast calibrate` writes. docs/quantization.md describes it.
#pragma once

#include "options/Options.h"
#include "options/Precision.h"
#include "support/Error.h"

#include "llvm/ADT/ArrayRef.h"

namespace tencast {

std::string formatCalibration(llvm::ArrayRef<LayerRange> layers, int64_t samples);
/// Gives at least one layer, and finite ranges.
Expected<std::vector<LayerRange>> readCalibration(const OptionFile &file);

} // namespace tencast
