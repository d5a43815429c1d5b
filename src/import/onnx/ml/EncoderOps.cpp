// The operators that look categories up: LabelEncoder, CategoryMapper and OneHotEncoder.
#include "expr/IndexSpace.h"
#include "graph/Maps.h"
#include "import/Constants.h"
#include "import/Ordering.h"
#include "import/onnx/Strings.h"
#include "import/onnx/ml/Keys.h"
#include "import/onnx/ml/Ngrams.h"
#include "import/onnx/ml/Scores.h"

#include "tencast.h"

namespace tencast::onnx {
namespace {

/// An encoder's keys, values or default.
struct Entries {
  ElementType type = ElementType::Int64;
  bool areStrings = false;
  Ints ints; ///< For strings, their indices.
  SmallVector<double> floats;

  size_t size() const { return ints.size() + floats.size(); }
  StringRef getTypeName() const { return areStrings ? "string" : StringRef(getInfo(type).name); }
};

Entries makeIntEntries(Ints ints) { return {.ints = std::move(ints)}; }

Entries makeFloatEntries(SmallVector<double> floats) {
  return {.type = ElementType::Float32, .floats = std::move(floats)};
}

Expected<Entries> makeStringEntries(Expected<Ints> indices) {
  if (!indices)
    return indices.takeError();
  return Entries{.type = stringIndexType, .areStrings = true, .ints = std::move(*indices)};
}

Expected<Entries> readStringEntries(Node &node, StringRef name) {
  return makeStringEntries(getStringIndices(node.getStringTable(), node.getStrings(name)));
}

Expected<Entries> readTensorEntries(Node &node, StringRef name) {
  if (const proto::TensorProto *strings = node.findStringTensor(name))
    return makeStringEntries(getStringIndices(node.getStringTable(), *strings));
  TENCAST_TRY(Tensor tensor, node.getTensor(name));
  if (!tensor)
    return makeError("the attribute '{0}' must be a tensor", name);
  Entries entries{.type = tensor.type};
  if (isFloat(tensor.type)) {
    TENCAST_TRY(entries.floats, evaluateNumbers<double>(tensor));
  } else {
    TENCAST_TRY(entries.ints, evaluateNumbers<int64_t>(tensor));
  }
  return entries;
}

/// From the one attribute whose name is `role`, "keys" or "values", and a type.
Expected<Entries> readEntries(Node &node, const std::string &role) {
  auto has = [&](const char *suffix) { return node.has(role + suffix); };
  if (has("_strings") + has("_int64s") + has("_floats") + has("_tensor") != 1)
    return makeError("it needs exactly one of '{0}_strings', '{0}_int64s', '{0}_floats' and "
                     "'{0}_tensor'",
                     role);
  if (has("_strings"))
    return readStringEntries(node, role + "_strings");
  if (has("_int64s"))
    return makeIntEntries(node.getInts(role + "_int64s"));
  if (has("_floats"))
    return makeFloatEntries(node.getFloats(role + "_floats"));
  return readTensorEntries(node, role + "_tensor");
}

/// What an encoder with these values gives for an unknown key.
Expected<Entries> readDefault(Node &node, const Entries &values) {
  node.ignore({"default_string", "default_int64", "default_float"});
  if (node.has("default_tensor")) {
    TENCAST_TRY(Entries given, readTensorEntries(node, "default_tensor"));
    if (given.size() != 1 || given.getTypeName() != values.getTypeName())
      return makeError("'default_tensor' must be one {0}, like the values", values.getTypeName());
    return given;
  }
  if (values.areStrings)
    return makeStringEntries(
        getStringIndices(node.getStringTable(), node.getString("default_string", unusedString)));
  if (isFloat(values.type))
    return makeFloatEntries({node.getFloat("default_float", -0.0F)});
  return makeIntEntries({node.getInt("default_int64", -1)});
}

/// As `getSortKey`. A NaN that must not match gets a key that no float has.
template <typename Float, typename Integer>
Ints getFloatKeys(ArrayRef<double> floats, bool nanMatches) {
  return llvm::map_to_vector<6>(floats, [&](double number) -> int64_t {
    if (std::isnan(number))
      return nanMatches ? std::numeric_limits<Integer>::max() : std::numeric_limits<Integer>::min();
    Integer magnitude = std::bit_cast<Integer>(Float(std::abs(number)));
    return number < 0 ? -magnitude : magnitude;
  });
}

/// `findKeys`, for the node's input.
Expected<Tensor> findEntries(Node &node, const Entries &keys, Repeats repeats) {
  Tensor x = node.getInput(0);
  if (node.holdsStrings(0) != keys.areStrings || isFloat(x.type) != isFloat(keys.type))
    return makeError("the input has the type {0}, but the keys have {1}",
                     node.holdsStrings(0) ? "string" : StringRef(getInfo(x.type).name),
                     keys.getTypeName());
  if (!isFloat(x.type))
    return findKeys(node, x, keys.ints, repeats);
  // In ONNX Runtime, NaN is a key only from version 4 on.
  bool nanMatches = node.getOpset() >= 4;
  bool isWide = x.type == ElementType::Float64 || keys.type == ElementType::Float64;
  Tensor bits = node.map(x.getShape(), [&](Point &at) {
    return getSortKey(at.read(x).to(isWide ? ElementType::Float64 : ElementType::Float32));
  });
  return findKeys(node, bits,
                  isWide ? getFloatKeys<double, int64_t>(keys.floats, nanMatches)
                         : getFloatKeys<float, int32_t>(keys.floats, nanMatches),
                  repeats);
}

Tensor makeEntryTable(TensorBuilder &e, const Entries &entries) {
  if (entries.type == ElementType::Float64)
    return makeConstant<double>(e, entries.floats);
  if (isFloat(entries.type))
    return makeConstant<float>(e, entries.floats);
  return llvm::all_of(entries.ints, llvm::isInt<32>) ? makeConstant<int32_t>(e, entries.ints)
                                                     : makeConstant<int64_t>(e, entries.ints);
}

Expected<Tensor> encodeEntries(Node &node, const Entries &keys, Entries values, Repeats repeats) {
  if (keys.size() != values.size())
    return makeError("it has {0} keys, but {1} values", keys.size(), values.size());
  TENCAST_TRY(Tensor positions, findEntries(node, keys, repeats));
  TENCAST_TRY(Entries fallback, readDefault(node, values));
  llvm::append_range(values.ints, fallback.ints);
  llvm::append_range(values.floats, fallback.floats);
  Tensor table = makeEntryTable(node, values);
  if (values.areStrings)
    node.markStrings(0);
  return node.map(positions.getShape(), [&](Point &at) {
    return at.gather(table, Expr(0), 0, at.read(positions)).to(values.type);
  });
}

/// From strings to integers, or back: the input's type decides.
Expected<Tensor> encodeEitherWay(Node &node, const Entries &strings, const Entries &ints) {
  return node.holdsStrings(0) ? encodeEntries(node, strings, ints, Repeats::Last)
                              : encodeEntries(node, ints, strings, Repeats::Last);
}

Expected<Tensor> lowerCategoryMapper(Node &node) {
  TENCAST_TRY(Entries strings, readStringEntries(node, "cats_strings"));
  return encodeEitherWay(node, strings, makeIntEntries(node.getInts("cats_int64s")));
}

Expected<Tensor> lowerLabelEncoder(Node &node) {
  if (node.getOpset() == 1) {
    if (!node.has("classes_strings"))
      return makeError("the attribute 'classes_strings' is missing");
    TENCAST_TRY(Entries strings, readStringEntries(node, "classes_strings"));
    return encodeEitherWay(node, strings, makeIntEntries(getAxisRange(0, strings.size())));
  }
  TENCAST_TRY(Entries keys, readEntries(node, "keys"));
  TENCAST_TRY(Entries values, readEntries(node, "values"));
  // The specification asks for the last of equal keys, and ONNX Runtime takes the first.
  return encodeEntries(node, keys, values, Repeats::First);
}

/// The floats that a Cast made `x` of, or else `x`. skl2onnx puts one before a OneHotEncoder, and
/// counts on a NaN becoming no category, where our Cast gives 0.
Tensor undoCastFromFloats(const Tensor &x) {
  auto map = x.value.getDefiningOp<graph::MapOp>();
  auto cast = map ? map.getYielded().getDefiningOp<arith::FPToSIOp>() : nullptr;
  auto read = cast ? cast.getIn().getDefiningOp<graph::ReadOp>() : nullptr;
  if (!read || !graph::isUnconditional(read) || getInfo(x.type).bits < 32)
    return x;
  Tensor floats{read.getTensor(),
                read.getType().isF64() ? ElementType::Float64 : ElementType::Float32};
  bool isInPlace = floats.getShape() == x.getShape() &&
                   graph::getDenseOffset(read) == getDenseOffset(x.getShape());
  return isInPlace && read.getType().getIntOrFloatBitWidth() >= 32 ? floats : x;
}

Expected<Tensor> lowerOneHotEncoder(Node &node) {
  TENCAST_TRY(Labels categories, Labels::read(node, "cats_int64s", "cats_strings"));
  if (categories.size() == 0 || categories.areStrings != node.holdsStrings(0))
    return makeError("its input needs the attribute '{0}'",
                     node.holdsStrings(0) ? "cats_strings" : "cats_int64s");
  Tensor x = undoCastFromFloats(node.getInput(0));
  if (isFloat(x.type))
    x = node.map(x.getShape(), [&](Point &at) {
      // A float is cut to an integer. NaN and what is too large become the lowest, as on x86.
      Scalar number = at.read(x).to(getComputeType(x.type));
      return select(abs(number) < 0x1p63, number, -0x1p63).to(ElementType::Int64);
    });
  Tensor positions = findKeys(node, x, categories.values, Repeats::Last);
  if (!node.getFlag("zeros", true))
    node.assertEach(
        positions, [&](Point &, Scalar position) { return position < double(categories.size()); },
        TENCAST_BAD_INDEX, "the input holds an unknown category, and 'zeros' is 0");
  return node.map(join({x.getShape(), Expr(categories.size())}), [&](Point &at) {
    ArrayRef<Expr> position = at.getPosition();
    Scalar found = at.read(positions, position.drop_back());
    return (found == at.index(position.back(), positions.type)).to(ElementType::Float32);
  });
}

} // namespace

Operators getEncoderOperators() {
  return {
      {"ai.onnx.ml.CategoryMapper", "i", lowerCategoryMapper},
      {"ai.onnx.ml.LabelEncoder", "n", lowerLabelEncoder},
      {"ai.onnx.ml.OneHotEncoder", "n", lowerOneHotEncoder},
      {"TfIdfVectorizer", "x", lowerTfIdfVectorizer},
  };
}

} // namespace tencast::onnx
