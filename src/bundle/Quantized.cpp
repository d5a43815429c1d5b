// Writes scales and zero points as text, macros and JSON, and reads the last back.
#include "bundle/Quantized.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <charconv>

namespace tencast::bundle {
namespace {

/// The fewest digits that give the same float.
std::string formatScale(float scale) {
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), scale).ptr};
}

std::string formatFloatLiteral(float scale) {
  std::string digits = formatScale(scale);
  return digits + (digits.find_first_of(".e") == std::string::npos ? ".0f" : "f");
}

} // namespace

Quantization findQuantization(const std::map<std::string, Quantization> &ports,
                              const std::string &name) {
  auto found = ports.find(name);
  return found == ports.end() ? Quantization() : found->second;
}

std::string formatQuantization(const Quantization &quantization) {
  const auto &[scales, zeroPoints, axis] = quantization;
  if (quantization.isPerChannel())
    return llvm::formatv("{0} scales along axis {1}", scales.size(), axis);
  return llvm::formatv("scale {0}, zero point {1}", formatScale(scales[0]), zeroPoints[0]);
}

std::vector<std::pair<std::string, std::string>> listMacros(const Quantization &quantization) {
  const auto &[scales, zeroPoints, axis] = quantization;
  std::string floats = llvm::join(llvm::map_range(scales, formatFloatLiteral), ", ");
  std::string integers = llvm::formatv("{0}", llvm::iterator_range(zeroPoints));
  if (quantization.isPerChannel())
    return {{"SCALES", "{" + floats + "}"},
            {"ZERO_POINTS", "{" + integers + "}"},
            {"AXIS", std::to_string(axis)}};
  if (quantization)
    return {{"SCALE", floats}, {"ZERO_POINT", "(" + integers + ")"}};
  return {};
}

llvm::json::Object describeQuantization(const Quantization &quantization) {
  const auto &[scales, zeroPoints, axis] = quantization;
  if (quantization.isPerChannel())
    return llvm::json::Object{{"scale", scales}, {"zero_point", zeroPoints}, {"axis", axis}};
  return llvm::json::Object{{"scale", scales[0]}, {"zero_point", zeroPoints[0]}};
}

std::optional<Quantization> parseQuantization(const llvm::json::Value &value) {
  Quantization quantization{.zeroPoints = {0}};
  std::vector<double> scales = {0};
  llvm::json::Path::Root root;
  llvm::json::ObjectMapper fields(value, root);
  if (!fields)
    return std::nullopt;
  bool isValid =
      fields.map("axis", quantization.axis)
          ? fields.map("scale", scales) && fields.map("zero_point", quantization.zeroPoints)
          : fields.map("scale", scales[0]) && fields.map("zero_point", quantization.zeroPoints[0]);
  if (!isValid || scales.size() != quantization.zeroPoints.size())
    return std::nullopt;
  quantization.scales.assign(scales.begin(), scales.end());
  return quantization;
}

} // namespace tencast::bundle
