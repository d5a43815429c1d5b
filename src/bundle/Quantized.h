// The scales and zero points of an entry's inputs and outputs, as a bundle's files give them.
#pragma once

#include "support/Quantization.h"

#include "llvm/Support/JSON.h"

namespace tencast::bundle {

/// Not quantised, if it is not among the ports.
Quantization findQuantization(const std::map<std::string, Quantization> &ports,
                              const std::string &name);

/// As in `scale 0.5, zero point -3`.
std::string formatQuantization(const Quantization &quantization);
/// The last word and the value of each of its C macros.
std::vector<std::pair<std::string, std::string>> listMacros(const Quantization &quantization);

llvm::json::Object describeQuantization(const Quantization &quantization);
std::optional<Quantization> parseQuantization(const llvm::json::Value &value);

} // namespace tencast::bundle
