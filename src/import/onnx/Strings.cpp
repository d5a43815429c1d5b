// Keeps arithmetic away from the indices that stand for strings.
#include "import/onnx/Strings.h"

#include "import/Constants.h"
#include "import/onnx/tencast_onnx.pb.h"

namespace tencast::onnx {
namespace {

struct StringUse {
  StringRef type;
  /// `s` for each input that must be strings if any is, and `.` for the others, as are those past
  /// the end. `*` repeats the last, and `?` leaves the check to the operator.
  StringRef inputs;
  bool givesStrings; ///< In every output. An operator may also mark its outputs itself.
};

constexpr auto stringUses = std::to_array<StringUse>({
    {"Cast", "?", false},
    {"CastLike", "??", false},
    {"Compress", "s", true},
    {"Concat", "s*", true},
    {"Equal", "ss", false},
    {"Expand", "s", true},
    {"Flatten", "s", true},
    {"Gather", "s", true},
    {"GatherElements", "s", true},
    {"GatherND", "s", true},
    {"Identity", "s", true},
    {"Reshape", "s", true},
    {"ReverseSequence", "s", true},
    {"Shape", "s", false},
    {"Size", "s", false},
    {"Slice", "s", true},
    {"Split", "s", true},
    {"Squeeze", "s", true},
    {"TfIdfVectorizer", "?", false},
    {"Tile", "s", true},
    {"Transpose", "s", true},
    {"Unsqueeze", "s", true},
    {"Where", ".ss", true},
    {"ai.onnx.ml.ArrayFeatureExtractor", "s", true},
    {"ai.onnx.ml.CategoryMapper", "?", false},
    {"ai.onnx.ml.LabelEncoder", "?", false},
    {"ai.onnx.ml.OneHotEncoder", "?", false},
});

/// These read or make the characters of a string.
constexpr auto textOperators = std::to_array<StringRef>({
    "RegexFullMatch",
    "StringConcat",
    "StringNormalizer",
    "StringSplit",
    "com.microsoft.Tokenizer",
});

Exprs getDeclaredDims(const proto::TensorProto &tensor) {
  return {tensor.dims().begin(), tensor.dims().end()};
}

} // namespace

Expected<Ints> getStringIndices(const StringTable &table, ArrayRef<StringRef> strings) {
  Ints indices;
  for (StringRef string : strings) {
    TENCAST_TRY(indices.emplace_back(), table.getIndex(string));
  }
  return indices;
}

Expected<Ints> getStringIndices(const StringTable &table, const proto::TensorProto &tensor) {
  Exprs shape = getDeclaredDims(tensor);
  TENCAST_CHECK(checkShape(shape));
  if (product(shape) != tensor.string_data_size())
    return makeError("it has {0} strings, but the shape {1}", tensor.string_data_size(),
                     describe(shape));
  return getStringIndices(
      table, SmallVector<StringRef>(tensor.string_data().begin(), tensor.string_data().end()));
}

Expected<Tensor> loadStrings(TensorBuilder &e, const StringTable &table,
                             const proto::TensorProto &tensor) {
  TENCAST_TRY(Ints indices, getStringIndices(table, tensor));
  return makeConstant<StringIndex>(e, indices, getDeclaredDims(tensor));
}

Error admitStrings(StringRef type, Node &node) {
  const auto *use = llvm::find_if(stringUses, [&](const auto &row) { return row.type == type; });
  if (use == stringUses.end())
    return makeError("this operator is not supported on strings, which can only be moved, compared "
                     "for equality and encoded");
  StringRef letters = use->inputs;
  char rest = letters.consume_back("*") ? letters.back() : '.';
  for (auto [i, input] : llvm::enumerate(node.getInputs())) {
    char letter = i < letters.size() ? letters[i] : rest;
    if (input && letter == 's' && !node.holdsStrings(i))
      return makeError("input {0} has the type {1}, but another holds strings", i,
                       getInfo(input.type).name);
    if (letter == '.' && node.holdsStrings(i))
      return makeError("input {0} must not hold strings", i);
  }
  if (use->givesStrings)
    for (size_t i : llvm::seq(node.getOutputs().size()))
      node.markStrings(i);
  return Error::success();
}

Error refuseOperator(StringRef type) {
  if (!llvm::is_contained(textOperators, type))
    return makeError("this operator is not supported");
  return makeError("this operator is not supported, since compiled code cannot read or make text; "
                   "do this step outside the model, and export the rest with its result, such as "
                   "the tokens, as an input");
}

Expected<Tensor> lowerStringConstant(Node &node) {
  const StringTable &table = node.getStringTable();
  if (node.has("value_string") || node.has("value_strings")) {
    bool isList = node.has("value_strings");
    SmallVector<StringRef> strings = node.getStrings("value_strings");
    if (!isList)
      strings.push_back(node.getString("value_string", ""));
    TENCAST_TRY(Ints indices, getStringIndices(table, strings));
    node.markStrings(0);
    return makeConstant<StringIndex>(node, indices, isList ? Exprs{std::ssize(indices)} : Exprs());
  }
  const proto::TensorProto *value = node.findStringTensor("value");
  if (!value)
    return Tensor();
  node.markStrings(0);
  return loadStrings(node, table, *value);
}

static bool castsToStrings(Node &node) {
  return node.getInput(1) ? node.holdsStrings(1)
                          : node.getInt("to", 0) == proto::TensorProto::STRING;
}

bool castsStrings(Node &node) { return node.holdsStrings(0) || castsToStrings(node); }

Expected<Tensor> lowerStringCast(Node &node) {
  node.ignore({"saturate", "round_mode"});
  if (node.holdsStrings(0) != castsToStrings(node))
    return makeError("a cast between strings and numbers is not supported; convert the values "
                     "outside the model, or list them in a LabelEncoder");
  node.markStrings(0);
  return node.getInput(0);
}

} // namespace tencast::onnx
