// The .npy format: a magic string, a Python dictionary that describes the array, then the data.
#include "support/Npy.h"

#include "support/Text.h"
#include "support/Zip.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/ConvertUTF.h"
#include "llvm/Support/Endian.h"

#include <algorithm>
#include <bit>

namespace tencast {
namespace {

using llvm::StringRef;

constexpr StringRef magic = "\x93NUMPY";
constexpr bool isLittleEndian = std::endian::native == std::endian::little;

/// As in "f4".
std::string getTypeCode(ElementType type) {
  constexpr StringRef kindLetters = "biuf"; // In the order of ElementKind.
  const ElementInfo &info = getInfo(type);
  char letter = isSavedRaw(type) ? 'V' : kindLetters[static_cast<size_t>(info.kind)];
  return letter + std::to_string(info.bytes);
}

std::optional<ElementType> parseTypeCode(StringRef code) {
  for (auto i = 0; i <= static_cast<int>(ElementType::Float64); ++i)
    if (getTypeCode(static_cast<ElementType>(i)) == code)
      return static_cast<ElementType>(i);
  return std::nullopt;
}

struct Header {
  ElementType type;
  bool isRaw;
  bool isSwapped;
  bool isFortranOrder;
  llvm::SmallVector<int64_t> shape;
  /// Of strings, in characters, which have the `type`. Zero for numbers.
  uint32_t stringLength = 0;
  bool isComplex = false; ///< The `type` is then that of the parts.
};

/// The dictionary from the value of `key` onwards.
StringRef findValue(StringRef dictionary, StringRef key) {
  return dictionary.split(key).second.split(':').second.ltrim();
}

Expected<Header> parseHeader(StringRef dictionary) {
  StringRef type = findValue(dictionary, "descr");
  StringRef order = findValue(dictionary, "fortran_order");
  StringRef shape = findValue(dictionary, "shape");
  if (type.starts_with("["))
    return makeError("the array has a structured type; only plain numbers can be read");
  if (!(type.consume_front("'") || type.consume_front("\"")) || !shape.consume_front("(") ||
      !(order.starts_with("True") || order.starts_with("False")) || !shape.contains(')'))
    return makeError("the .npy header is damaged");

  type = type.substr(0, type.find_first_of("'\""));
  StringRef code = type.ltrim("<>|=");
  bool isRaw = code == "V1" || code == "f1"; // The second is ml_dtypes' float8_e5m2.
  std::optional<ElementType> element = isRaw ? ElementType::UInt8 : parseTypeCode(code);
  uint32_t length = 0;
  if ((code.starts_with("U") || code.starts_with("S")) &&
      !code.drop_front().getAsInteger(10, length) && length > 0)
    element = code.starts_with("U") ? ElementType::UInt32 : ElementType::UInt8;
  bool isComplex = code == "c8" || code == "c16";
  if (isComplex)
    element = code == "c8" ? ElementType::Float32 : ElementType::Float64;
  if (code == "O")
    return makeError("the array holds Python's objects; save strings as array.astype(str)");
  if (!element)
    return makeError("the array has the type '{0}', which is not supported", type);
  Header header{
      *element, isRaw,    type.starts_with(isLittleEndian ? ">" : "<"), order.starts_with("T"), {},
      length,   isComplex};
  for (StringRef extent : llvm::split(shape.split(')').first, ',')) {
    extent = extent.trim().rtrim('L'); // Python 2 wrote long integers so.
    if (!extent.empty() &&
        (extent.getAsInteger(10, header.shape.emplace_back()) || header.shape.back() < 0))
      return makeError("the .npy header has the bad extent '{0}'", extent);
  }
  return header;
}

/// Only the first `rank` axes are reversed, and each of their elements has `width` bytes.
void copyFromFortranOrder(const char *source, const HostTensor &tensor, size_t rank,
                          int64_t width) {
  llvm::SmallVector<int64_t> position(rank);
  llvm::SmallVector<int64_t> strides(rank, width);
  for (size_t axis = strides.size(); axis > 1; --axis)
    strides[axis - 2] = strides[axis - 1] * tensor.shape[axis - 1];

  int64_t offset = 0;
  for (const char *end = source + tensor.getByteSize(); source != end; source += width) {
    std::copy_n(source, width, tensor.data.get() + offset);
    for (size_t axis = 0; axis < position.size(); ++axis) {
      offset += strides[axis];
      if (++position[axis] < tensor.shape[axis])
        break;
      offset -= std::exchange(position[axis], 0) * strides[axis];
    }
  }
}

/// Text from a tensor whose last axis holds the code points of each string.
Expected<HostTensor> encodeText(const HostTensor &points) {
  llvm::ArrayRef all(reinterpret_cast<const llvm::UTF32 *>(points.data.get()),
                     points.getElementCount());
  std::vector<std::string> strings;
  for (; !all.empty(); all = all.drop_front(points.shape.back())) {
    std::string &string = strings.emplace_back();
    for (llvm::UTF32 point : all.take_front(points.shape.back())) {
      std::array<char, UNI_MAX_UTF8_BYTES_PER_CODE_POINT> bytes{};
      char *end = bytes.data();
      if (!llvm::ConvertCodePointToUTF8(point, end))
        return makeError("a string holds {0:x}, which is no character", point);
      string.append(bytes.data(), end);
    }
  }
  return makeText(std::vector<StringRef>(strings.begin(), strings.end()),
                  llvm::ArrayRef(points.shape).drop_back());
}

/// The other way. What is not UTF-8 becomes the replacement character.
Expected<HostTensor> decodeText(const HostTensor &text) {
  TENCAST_TRY(HostTensor points, HostTensor::allocate(ElementType::UInt32, text.shape));
  std::fill_n(points.data.get(), points.getByteSize(), 0);
  int64_t length = text.shape.back();
  for (auto [index, string] : llvm::enumerate(listStrings(text))) {
    const llvm::UTF8 *source = string.bytes_begin();
    llvm::UTF32 *target = reinterpret_cast<llvm::UTF32 *>(points.data.get()) + index * length;
    llvm::ConvertUTF8toUTF32(&source, string.bytes_end(), &target, target + length,
                             llvm::lenientConversion);
  }
  return points;
}

/// Everything before the data, which it aligns to 64 bytes. Text has been decoded.
std::string formatHeader(const NamedTensor &array) {
  const HostTensor &tensor = array.tensor;
  std::string code = array.isText      ? "U" + std::to_string(tensor.shape.back())
                     : array.isComplex ? "c" + std::to_string(2 * getInfo(tensor.type).bytes)
                                       : getTypeCode(tensor.type);
  std::string text = llvm::formatv("{{'descr': '{0}{1}', 'fortran_order': False, 'shape': (",
                                   isLittleEndian ? '<' : '>', code);
  for (int64_t extent : llvm::ArrayRef(tensor.shape).drop_back(array.isText || array.isComplex))
    text += std::to_string(extent) + ", ";
  text += ")}";
  text.append(63 - (magic.size() + 4 + text.size()) % 64, ' ');
  text += '\n';
  std::string versionAndSize = {1, 0, static_cast<char>(text.size()),
                                static_cast<char>(text.size() >> 8)};
  return magic.str() + versionAndSize + text;
}

StringRef getData(const HostTensor &tensor) {
  return {tensor.data.get(), static_cast<size_t>(tensor.getByteSize())};
}

Expected<NamedTensor> parseNpy(StringRef bytes) {
  if (!bytes.consume_front(magic))
    return makeError("not a NumPy array; write one with numpy.save or numpy.savez");
  if (bytes.size() < 6)
    return makeError("the .npy file is truncated");
  int version = bytes.bytes_begin()[0];
  if (version < 1 || version > 3)
    return makeError("version {0} of the .npy format is not supported", version);
  uint64_t headerSize = version == 1 ? llvm::support::endian::read16le(bytes.data() + 2)
                                     : llvm::support::endian::read32le(bytes.data() + 2);
  bytes = bytes.drop_front(version == 1 ? 4 : 6);
  if (headerSize > bytes.size())
    return makeError("the .npy file is truncated");
  TENCAST_TRY(Header header, parseHeader(bytes.take_front(headerSize)));
  bytes = bytes.drop_front(headerSize);

  uint64_t width = getInfo(header.type).bytes;
  size_t rank = header.shape.size();
  bool isText = header.stringLength > 0;
  int64_t parts = isText ? header.stringLength : header.isComplex ? 2 : 1;
  if (isText || header.isComplex)
    header.shape.push_back(parts);
  uint64_t size = width;
  for (uint64_t extent : header.shape)
    size = llvm::SaturatingMultiply(size, extent);
  if (size > bytes.size())
    return makeError("the .npy file is truncated: its shape needs {0} bytes, and it has {1}", size,
                     bytes.size());

  TENCAST_TRY(HostTensor tensor, HostTensor::allocate(header.type, header.shape));
  char *data = tensor.data.get();
  if (header.isFortranOrder && size > 0)
    copyFromFortranOrder(bytes.begin(), tensor, rank, int64_t(width) * parts);
  else
    std::copy_n(bytes.begin(), size, data);
  if (header.isSwapped)
    for (char *element = data; element != data + size; element += width)
      std::reverse(element, element + width);
  if (isText && header.type == ElementType::UInt32) {
    TENCAST_TRY(tensor, encodeText(tensor));
  }
  return NamedTensor{"", std::move(tensor), header.isRaw, isText, header.isComplex};
}

} // namespace

Expected<std::vector<NamedTensor>> parseArrays(StringRef bytes) {
  if (!isZip(bytes)) {
    TENCAST_TRY(NamedTensor array, parseNpy(bytes));
    return std::vector{std::move(array)};
  }
  std::vector<NamedTensor> arrays;
  TENCAST_CHECK(readZip(bytes, [&](StringRef name, StringRef content) -> Error {
    Expected<NamedTensor> array = parseNpy(content);
    if (!array)
      return withContext(name, array.takeError());
    name.consume_back(".npy");
    array->name = name;
    arrays.push_back(std::move(*array));
    return Error::success();
  }));
  return arrays;
}

Expected<std::vector<NamedTensor>> readArrays(StringRef path) {
  TENCAST_TRY(auto buffer, readFile(path));
  auto arrays = parseArrays(buffer->getBuffer());
  if (!arrays)
    return withContext(path, arrays.takeError());
  return arrays;
}

Error writeArrays(StringRef path, llvm::ArrayRef<NamedTensor> given) {
  std::vector<NamedTensor> arrays = given;
  for (NamedTensor &array : arrays) {
    if (array.isText) {
      TENCAST_TRY(array.tensor, decodeText(array.tensor));
    }
  }
  TENCAST_TRY(StagedFile file, StagedFile::create(path));
  if (path.ends_with(".npy")) {
    if (arrays.size() != 1)
      return makeError("cannot write {0} arrays to '{1}'; name a .npz file", arrays.size(), path);
    TENCAST_CHECK(file.append(formatHeader(arrays[0])));
    TENCAST_CHECK(file.append(getData(arrays[0].tensor)));
    return file.commit();
  }
  std::vector<std::string> headers;
  headers.reserve(arrays.size());
  for (const NamedTensor &array : arrays)
    headers.push_back(formatHeader(array));
  std::vector<ZipMember> members;
  for (auto [array, header] : llvm::zip_equal(arrays, headers))
    members.push_back({array.name + ".npy", {header, getData(array.tensor)}});
  TENCAST_CHECK(writeZip(file, members));
  return file.commit();
}

} // namespace tencast
