// Writes and reads calibration profiles.
#include "options/Calibration.h"

#include "options/TensorRanges.h"
#include "support/Files.h"

#include "llvm/ADT/StringSet.h"
#include "llvm/Support/JSON.h"

#include <cfloat>
#include <cmath>

namespace tencast {

namespace json = llvm::json;

// NOLINTNEXTLINE(misc-use-internal-linkage): LLVM finds it by its argument's namespace.
bool fromJSON(const json::Value &value, LayerRange &layer, json::Path path) {
  json::ObjectMapper fields(value, path);
  if (!fields)
    return false;
  bool isTensor = value.getAsObject()->get("tensor");
  layer.weights = tensorRangeMark;
  if (!(isTensor ? fields.map("tensor", layer.node)
                 : fields.map("node", layer.node) && fields.map("weights", layer.weights)) ||
      !fields.map("min", layer.min) || !fields.map("max", layer.max))
    return false;
  if (!isTensor && layer.weights < 0) {
    path.report("expected a number of 'weights' that is not negative");
    return false;
  }
  bool isRange = -FLT_MAX <= layer.min && layer.min <= layer.max && layer.max <= FLT_MAX;
  if (!isRange)
    path.report("expected a finite 'min' that is not above 'max'");
  return isRange;
}

namespace {

constexpr llvm::StringLiteral formatName = "tencast-calibration";
constexpr int64_t formatVersion = 1;

Expected<std::vector<LayerRange>> parseCalibration(llvm::StringRef text) {
  text.consume_front(byteOrderMark);
  TENCAST_TRY(json::Value root, json::parse(text));
  const json::Object *profile = root.getAsObject();
  if (!profile || profile->getString("format") != formatName)
    return makeError("it is not what `tencast calibrate` writes");
  if (profile->getInteger("version") != formatVersion)
    return makeError("its version is not {0}; a newer Tencast may read it", formatVersion);
  std::vector<LayerRange> layers;
  json::Path::Root place("profile");
  std::vector<LayerRange> tensors;
  if (json::ObjectMapper fields(root, place);
      !fields.map("layers", layers) || !fields.mapOptional("tensors", tensors))
    return place.getError();
  llvm::append_range(layers, tensors);
  if (layers.empty())
    return makeError("it has no layers");
  llvm::StringSet<> nodes;
  for (const LayerRange &layer : layers)
    if (!nodes.insert(layer.node).second)
      return makeError("it lists '{0}' twice", layer.node);
  return layers;
}

} // namespace

std::string formatCalibration(llvm::ArrayRef<LayerRange> layers, int64_t samples) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  json::OStream out(stream, 2);
  out.object([&] {
    out.attribute("format", formatName);
    out.attribute("version", formatVersion);
    out.attribute("samples", samples);
    out.attributeArray("layers", [&] {
      for (const LayerRange &layer : llvm::make_filter_range(layers, std::not_fn(isTensorRange)))
        out.object([&] {
          out.attribute("node", layer.node);
          out.attribute("weights", layer.weights);
          out.attribute("min", layer.min);
          out.attribute("max", layer.max);
        });
    });
    out.attributeArray("tensors", [&] {
      for (const LayerRange &tensor : llvm::make_filter_range(layers, isTensorRange))
        out.object([&] {
          out.attribute("tensor", tensor.node);
          out.attribute("min", tensor.min);
          out.attribute("max", tensor.max);
        });
    });
  });
  return text + "\n";
}

Expected<std::vector<LayerRange>> readCalibration(const OptionFile &file) {
  Expected<std::vector<LayerRange>> layers = parseCalibration(file.content);
  if (!layers)
    return withContext(file.path + ": this is no usable calibration profile", layers.takeError());
  return layers;
}

} // namespace tencast
