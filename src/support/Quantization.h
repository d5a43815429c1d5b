// How a tensor's integers stand for real numbers.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace tencast {

/// An integer `q` stands for `scale * (q - zeroPoint)`. The two lists are equally long: empty for a
/// tensor that is not quantised, of one element, or of one for each position along `axis`.
struct Quantization {
  std::vector<float> scales;
  std::vector<int64_t> zeroPoints;
  int64_t axis = 0;

  explicit operator bool() const { return !scales.empty(); }
  bool isPerChannel() const { return scales.size() > 1; }
  bool operator==(const Quantization &) const = default;
};

/// That of a model's quantised inputs and outputs, by name.
struct PortQuantization {
  std::map<std::string, Quantization> inputs;
  std::map<std::string, Quantization> outputs;
};

} // namespace tencast
