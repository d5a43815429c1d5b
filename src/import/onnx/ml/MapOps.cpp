// The operators that take or give maps. In a graph, a map is a tensor of values beside its keys.
#include "import/Constants.h"
#include "import/Ordering.h"
#include "import/onnx/FlowNode.h"
#include "import/onnx/ml/Keys.h"
#include "import/onnx/ml/Scores.h"

#include "tencast.h"

namespace tencast::onnx {
namespace {

Expected<Items> lowerZipMap(FlowNode &flow) {
  Node &node = flow.node;
  TENCAST_CHECK(node.checkInputs("f"));
  TENCAST_TRY(Labels labels, Labels::read(node, "classlabels_int64s"));
  if (labels.size() == 0)
    return makeError("it needs 'classlabels_int64s' or 'classlabels_strings'");
  TENCAST_TRY(Tensor rows, toRows(node, node.cast(node.getInput(0), ElementType::Float32)));
  TENCAST_TRY(rows, node.conform(rows, {rows.getExtent(0), labels.size()}, "the input"));
  return Items{{.tensor = rows, .keys = MapKeys{labels.values, labels.areStrings}}};
}

Expected<Item> getInputMap(FlowNode &flow) {
  if (flow.inputs.size() != 1 || !flow.inputs[0].mapKeys)
    return makeError("its one input must be a map");
  return flow.inputs[0];
}

/// `[1, length]`, with the map's values at `places` and `filler` or zero elsewhere. A place that is
/// out of range is left out.
Expected<Tensor> spreadValues(Node &node, const Item &map, const Tensor &places, int64_t length,
                              StringRef filler) {
  TENCAST_TRY(StringIndex blank,
              map.holdsStrings ? node.getStringTable().getIndex(filler) : StringIndex(0));
  Tensor row = scatter(node, node.fill(Expr(length), map.tensor.type, blank),
                       node.cast(places, ElementType::Int64), map.tensor);
  return node.reshape(row, {1, length});
}

Expected<Items> lowerDictVectorizer(FlowNode &flow) {
  Node &node = flow.node;
  TENCAST_TRY(Item map, getInputMap(flow));
  TENCAST_TRY(Labels words, Labels::read(node, "int64_vocabulary", "string_vocabulary"));
  if (words.size() == 0 || words.areStrings != map.hasStringKeys)
    return makeError("the map's keys need the attribute '{0}_vocabulary'",
                     map.hasStringKeys ? "string" : "int64");
  Tensor places = findKeys(node, map.mapKeys, words.values, Repeats::First);
  TENCAST_TRY(Tensor row, spreadValues(node, map, places, words.size(), ""));

  // A word that is listed twice gets its value twice.
  std::unordered_map<int64_t, int64_t> firstPlaces;
  Ints sources;
  for (int64_t word : words.values)
    sources.push_back(firstPlaces.try_emplace(word, std::ssize(sources)).first->second);
  if (firstPlaces.size() < sources.size())
    row = take(node, row, 1, makeConstant<int64_t>(node, sources));
  return Items{{.tensor = row, .holdsStrings = map.holdsStrings}};
}

Expected<Items> lowerCastMap(FlowNode &flow) {
  Node &node = flow.node;
  TENCAST_TRY(Item map, getInputMap(flow));
  TENCAST_TRY(StringRef target, node.getChoice("cast_to", {"TO_FLOAT", "TO_INT64", "TO_STRING"}));
  TENCAST_TRY(StringRef form, node.getChoice("map_form", {"DENSE", "SPARSE"}));
  TENCAST_TRY(int64_t length, node.getCount("max_map", 1, form == "DENSE" ? 0 : 1));
  if (map.hasStringKeys)
    return makeError("the map's keys are strings, but must be integers");
  if (map.holdsStrings != (target == "TO_STRING"))
    return makeError("a cast between strings and numbers is not supported; convert the map's "
                     "values outside the model");
  if (!map.holdsStrings)
    map.tensor =
        node.cast(map.tensor, target == "TO_FLOAT" ? ElementType::Float32 : ElementType::Int64);

  Tensor row = node.reshape(map.tensor, {1, map.tensor.getExtent(0)});
  if (form == "SPARSE") {
    node.assertEach(
        map.mapKeys, [](Point &, Scalar key) { return key >= 0; }, TENCAST_BAD_INDEX,
        "a key of the map is negative");
    TENCAST_TRY(row, spreadValues(node, map, map.mapKeys, length, castMapFiller));
  }
  return Items{{.tensor = row, .holdsStrings = map.holdsStrings}};
}

} // namespace

FlowOperators getMapOperators() {
  return {
      {"ai.onnx.ml.CastMap", lowerCastMap, /*takesMaps=*/true},
      {"ai.onnx.ml.DictVectorizer", lowerDictVectorizer, /*takesMaps=*/true},
      {"ai.onnx.ml.ZipMap", lowerZipMap},
  };
}

} // namespace tencast::onnx
