// Parses lists of numbers, and converts elements of any type to and from text.
#include "support/Literal.h"

#include "support/ComplexTypes.h"

#include "llvm/ADT/APFloat.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Endian.h"
#include "llvm/Support/Format.h"

#include <charconv>
#include <cmath>

namespace tencast {
namespace {

using llvm::APFloat;
using llvm::APInt;
using llvm::StringRef;

constexpr size_t maxDepth = 32;

const llvm::fltSemantics &getSemantics(ElementType type) {
  switch (type) {
  case ElementType::Float4E2M1:
    return APFloat::Float4E2M1FN();
  case ElementType::Float6E2M3:
    return APFloat::Float6E2M3FN();
  case ElementType::Float6E3M2:
    return APFloat::Float6E3M2FN();
  case ElementType::Float8E4M3FN:
    return APFloat::Float8E4M3FN();
  case ElementType::Float8E4M3FNUZ:
    return APFloat::Float8E4M3FNUZ();
  case ElementType::Float8E5M2:
    return APFloat::Float8E5M2();
  case ElementType::Float8E5M2FNUZ:
    return APFloat::Float8E5M2FNUZ();
  case ElementType::Float8E8M0:
    return APFloat::Float8E8M0FNU();
  case ElementType::Float16:
    return APFloat::IEEEhalf();
  case ElementType::BFloat16:
    return APFloat::BFloat();
  case ElementType::Float32:
    return APFloat::IEEEsingle();
  default:
    return APFloat::IEEEdouble();
  }
}

uint8_t *getElement(const HostTensor &tensor, int64_t index) {
  return reinterpret_cast<uint8_t *>(tensor.data.get()) + index * getInfo(tensor.type).bytes;
}

APInt loadBits(const HostTensor &tensor, int64_t index) {
  const ElementInfo &info = getInfo(tensor.type);
  APInt stored(8 * info.bytes, 0);
  llvm::LoadIntFromMemory(stored, getElement(tensor, index), info.bytes);
  return stored.trunc(info.bits);
}

void storeBits(const HostTensor &tensor, int64_t index, const APInt &bits) {
  llvm::StoreIntToMemory(bits, getElement(tensor, index), getInfo(tensor.type).bytes);
}

bool isInRange(double value, const llvm::fltSemantics &semantics) {
  if (std::isnan(value))
    return APFloat::semanticsHasNaN(semantics);
  if (std::isinf(value))
    return APFloat::semanticsHasInf(semantics);
  // The shortest text for the largest float32 lies a little above it.
  constexpr double slack = 1 + 0x1p-25;
  return (value > 0 || APFloat::semanticsHasSignedRepr(semantics)) &&
         std::abs(value) / slack <= APFloat::getLargest(semantics).convertToDouble();
}

bool parseElement(StringRef text, const HostTensor &tensor, int64_t index) {
  const ElementInfo &info = getInfo(tensor.type);
  if (info.kind == ElementKind::Float) {
    double value = 0;
    auto [end, status] = std::from_chars(text.begin(), text.end(), value);
    return status == std::errc() && end == text.end() && storeFloat(tensor, index, value);
  }
  if (info.kind == ElementKind::Bool) {
    bool isTrue = text == "1" || text.equals_insensitive("true");
    *getElement(tensor, index) = isTrue;
    return isTrue || text == "0" || text.equals_insensitive("false");
  }
  bool isNegative = text.consume_front("-");
  uint64_t magnitude = 0;
  if (text.getAsInteger(10, magnitude))
    return false;
  APInt value(65, magnitude);
  if (isNegative)
    value.negate();
  storeBits(tensor, index, value.trunc(info.bits));
  return info.kind == ElementKind::Signed ? value.isSignedIntN(info.bits) : value.isIntN(info.bits);
}

/// As Python writes a complex number: `2`, `3j` or `(1e-3-2j)`.
bool parsePair(StringRef text, const HostTensor &tensor, int64_t index) {
  if (text.consume_front("(") && !text.consume_back(")"))
    return false;
  StringRef real = text;
  StringRef imag = "0";
  if (text.consume_back("j")) {
    double first = 0;
    size_t length = std::from_chars(text.begin(), text.end(), first).ptr - text.begin();
    real = length == text.size() ? "0" : text.take_front(length);
    imag = length == text.size() ? text : text.drop_front(length);
    if (length < text.size() && !imag.consume_front("+") && !imag.starts_with("-"))
      return false;
  }
  return parseElement(real, tensor, 2 * index) && parseElement(imag, tensor, 2 * index + 1);
}

/// Splits nested lists into their shape and the text of their elements.
class ListParser {
public:
  explicit ListParser(StringRef text) : rest(text) {}

  Error parse() {
    TENCAST_CHECK(parseValue(0));
    return rest.trim().empty() ? Error::success() : makeSyntaxError();
  }

  llvm::SmallVector<int64_t> shape;
  std::vector<StringRef> elements;

private:
  static Error makeSyntaxError() {
    return makeError("the value must be a number, or a list as in 1,2,3 or [[1,2],[3,4]]");
  }
  static Error makeRaggedError() { return makeError("the lists differ in length or in depth"); }

  bool consume(StringRef mark) {
    rest = rest.ltrim();
    return rest.consume_front(mark);
  }

  Error parseValue(size_t depth) {
    if (consume("["))
      return parseList(depth);
    if (depth != shape.size())
      return makeRaggedError();
    StringRef element = rest.substr(0, rest.find_first_of(",[]"));
    rest = rest.drop_front(element.size());
    elements.push_back(element.trim());
    return elements.back().empty() ? makeSyntaxError() : Error::success();
  }

  Error parseList(size_t depth) {
    if (depth == maxDepth)
      return makeError("the lists are nested past the limit of {0}", maxDepth);
    bool isFirst = depth == shape.size();
    if (isFirst && !elements.empty())
      return makeRaggedError();
    if (isFirst)
      shape.push_back(0);
    int64_t count = 0;
    for (; !consume("]"); ++count) {
      if (count > 0 && !consume(","))
        return makeSyntaxError();
      TENCAST_CHECK(parseValue(depth + 1));
    }
    if (!isFirst && shape[depth] != count)
      return makeRaggedError();
    shape[depth] = count;
    return Error::success();
  }

  StringRef rest;
};

} // namespace

Expected<HostTensor> parseLiteral(StringRef text, ElementType type, bool isComplex) {
  bool isBareList = text.contains(',') && !text.ltrim().starts_with("[");
  std::string bracketed = isBareList ? ("[" + text + "]").str() : text.str();
  ListParser list(bracketed);
  TENCAST_CHECK(list.parse());
  if (isComplex)
    list.shape.push_back(2);
  TENCAST_TRY(HostTensor tensor, HostTensor::allocate(type, list.shape));
  for (auto [index, element] : llvm::enumerate(list.elements))
    if (!(isComplex ? parsePair : parseElement)(element, tensor, int64_t(index)))
      return makeError("'{0}' is not a value of the type {1}", element,
                       getTypeName(type, isComplex));
  return tensor;
}

std::string formatElement(const HostTensor &tensor, int64_t index) {
  ElementKind kind = getInfo(tensor.type).kind;
  if (kind != ElementKind::Float)
    return llvm::toString(loadBits(tensor, index), 10, kind == ElementKind::Signed);
  std::string text;
  llvm::raw_string_ostream(text) << llvm::format("%g", loadNumber(tensor, index));
  return text;
}

std::string formatPair(const HostTensor &tensor, int64_t index) {
  std::string imag = formatElement(tensor, 2 * index + 1);
  return formatElement(tensor, 2 * index) + (imag.starts_with('-') ? "" : "+") + imag + "j";
}

double loadNumber(const HostTensor &tensor, int64_t index) {
  if (tensor.type == ElementType::Float32)
    return std::bit_cast<float>(llvm::support::endian::read32le(getElement(tensor, index)));
  ElementKind kind = getInfo(tensor.type).kind;
  APInt bits = loadBits(tensor, index);
  return kind == ElementKind::Float ? APFloat(getSemantics(tensor.type), bits).convertToDouble()
                                    : bits.roundToDouble(kind == ElementKind::Signed);
}

bool storeFloat(const HostTensor &tensor, int64_t index, double value) {
  if (tensor.type == ElementType::Float32 && std::abs(value) <= std::numeric_limits<float>::max()) {
    llvm::support::endian::write32le(getElement(tensor, index),
                                     std::bit_cast<uint32_t>(float(value)));
    return true;
  }
  const llvm::fltSemantics &semantics = getSemantics(tensor.type);
  if (!isInRange(value, semantics))
    return false;
  APFloat rounded(value);
  bool isInexact = false;
  rounded.convert(semantics, APFloat::rmNearestTiesToEven, &isInexact);
  storeBits(tensor, index, rounded.bitcastToAPInt());
  return true;
}

} // namespace tencast
