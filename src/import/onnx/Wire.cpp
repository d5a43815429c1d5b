// Strips weights and annotations from a serialised model.
#include "import/onnx/Wire.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/LEB128.h"

#include <array>

namespace tencast::onnx {
namespace {

/// Three messages lie between a graph and its subgraph, and protobuf itself stops at 100.
constexpr int maxNesting = 97;
/// The width of a length that is written before it is known.
constexpr unsigned lengthWidth = 5;

enum WireType : uint8_t { Varint = 0, Fixed64 = 1, Delimited = 2, Fixed32 = 5 };

/// What a length-delimited field holds: a message to enter, or something to treat specially.
enum class Content : uint8_t {
  Model,
  Function,
  Graph,
  Node,
  Attribute,
  Sparse,
  Tensor,
  DenseData,
  Segment,
  Unread,
  Other,
};

struct Field {
  Content message;
  uint64_t number;
  Content content;
};

constexpr uint64_t segmentField = 3;
constexpr uint64_t tensorField = 5; // Of an attribute.

constexpr auto fields = std::to_array<Field>({
    {Content::Model, 7, Content::Graph},
    {Content::Model, 20, Content::Unread}, // training_info
    {Content::Model, 25, Content::Function},
    {Content::Function, 7, Content::Node},
    {Content::Function, 11, Content::Attribute},
    {Content::Function, 12, Content::Unread}, // value_info
    {Content::Graph, 1, Content::Node},
    {Content::Graph, 5, Content::Tensor},
    {Content::Graph, 13, Content::Unread}, // value_info
    {Content::Graph, 15, Content::Sparse},
    {Content::Node, 5, Content::Attribute},
    {Content::Node, 6, Content::Unread}, // doc_string
    {Content::Node, 9, Content::Unread}, // metadata_props
    {Content::Attribute, tensorField, Content::Tensor},
    {Content::Attribute, 6, Content::Graph},
    {Content::Attribute, 11, Content::Graph},
    {Content::Attribute, 22, Content::Sparse},
    {Content::Sparse, 1, Content::Tensor},
    {Content::Sparse, 2, Content::Tensor},
    {Content::Tensor, segmentField, Content::Segment},
    {Content::Tensor, 4, Content::DenseData},  // float_data, packed
    {Content::Tensor, 9, Content::DenseData},  // raw_data
    {Content::Tensor, 10, Content::DenseData}, // double_data, packed
    {Content::Tensor, 16, Content::Unread},    // metadata_props
});

Content getContent(Content message, uint64_t number) {
  for (const Field &field : fields)
    if (field.message == message && field.number == number)
      return field.content;
  return Content::Other;
}

/// The field that names a large forest's list, if `attribute` is one, and otherwise nothing. Such
/// lists are nearly all of a model, and only an import needs them.
llvm::StringRef findLongListName(llvm::StringRef attribute) {
  constexpr size_t leastBytes = 64 << 10;
  constexpr std::array<uint8_t, 4> numberKeys{7 << 3 | Fixed32, 7 << 3 | Delimited, 8 << 3 | Varint,
                                              8 << 3 | Delimited};
  // Writers put the name first. One of under 128 bytes has a length of one byte.
  if (attribute.size() < leastBytes || attribute[0] != (1 << 3 | Delimited) ||
      uint8_t(attribute[1]) >= 128)
    return {};
  llvm::StringRef field = attribute.take_front(2 + attribute[1]);
  llvm::StringRef name = field.drop_front(2);
  auto nextKey = uint8_t(attribute[field.size()]);
  bool isList = name == "nodes_modes" ? nextKey == (9 << 3 | Delimited)
                                      : llvm::is_contained(numberKeys, nextKey);
  bool isOfForest = llvm::is_contained({"nodes", "class", "target", "leaf"}, name.split('_').first);
  return isList && isOfForest ? field : llvm::StringRef();
}

class Stripper {
public:
  Stripper(llvm::StringRef model, bool keepsAnnotations)
      : model(model), keepsAnnotations(keepsAnnotations) {}

  Error strip(llvm::StringRef rest, Content message, int depth) {
    if (depth > maxNesting)
      return makeError("its subgraphs are nested past the limit of {0}", maxNesting / 3 - 1);
    bool hasData = false;
    while (!rest.empty()) {
      const char *start = rest.begin();
      TENCAST_TRY(uint64_t key, takeVarint(rest));
      TENCAST_TRY(llvm::StringRef payload, takePayload(rest, key));
      Content content = (key & 7) == Delimited ? getContent(message, key >> 3) : Content::Other;
      if (content == Content::Other || (content == Content::Unread && keepsAnnotations)) {
        output.append(start, rest.begin());
      } else if (content == Content::Segment || (content == Content::DenseData && hasData)) {
        return makeError("it has a tensor that is stored in several segments");
      } else if (content == Content::DenseData) {
        hasData = !payload.empty();
        if (hasData)
          writeSegment(payload);
      } else if (content == Content::Attribute && message == Content::Node && !keepsAnnotations &&
                 !findLongListName(payload).empty()) {
        writeDeferred(key >> 3, payload);
      } else if (content != Content::Unread) {
        size_t opened = open(key >> 3);
        TENCAST_CHECK(strip(payload, content, depth + 1));
        close(opened);
      }
    }
    return Error::success();
  }

  std::string takeOutput() { return std::move(output); }

private:
  static Error truncated() { return makeError("the file is truncated, or is not an ONNX model"); }

  static Expected<uint64_t> takeVarint(llvm::StringRef &rest) {
    unsigned length = 0;
    const char *problem = nullptr;
    // LLVM would read on past the ten bytes that 64 bits take, with a shift that is undefined.
    llvm::StringRef most = rest.take_front(10);
    uint64_t value = llvm::decodeULEB128(most.bytes_begin(), &length, most.bytes_end(), &problem);
    if (problem)
      return truncated();
    rest = rest.drop_front(length);
    return value;
  }

  static Expected<llvm::StringRef> takePayload(llvm::StringRef &rest, uint64_t key) {
    uint64_t type = key & 7;
    if (key >> 3 == 0 || key >> 32 != 0 ||
        !llvm::is_contained({Varint, Fixed64, Delimited, Fixed32}, type))
      return makeError("the file is damaged, or is not an ONNX model");
    uint64_t size = type == Fixed64 ? 8 : 4;
    if (type == Varint || type == Delimited) {
      TENCAST_TRY(uint64_t value, takeVarint(rest));
      size = type == Varint ? 0 : value;
    }
    if (size > rest.size())
      return truncated();
    llvm::StringRef payload = rest.take_front(size);
    rest = rest.drop_front(size);
    return payload;
  }

  void writeVarint(uint64_t value) {
    std::array<uint8_t, 10> bytes{};
    output.append(bytes.begin(), bytes.begin() + llvm::encodeULEB128(value, bytes.data()));
  }

  /// Starts a nested message, and returns where its content begins.
  size_t open(uint64_t number) {
    writeVarint(number << 3 | Delimited);
    output.append(lengthWidth, '\0');
    return output.size();
  }

  void close(size_t opened) {
    llvm::encodeULEB128(static_cast<uint32_t>(output.size() - opened),
                        reinterpret_cast<uint8_t *>(&output[opened - lengthWidth]), lengthWidth);
  }

  void writeSegment(llvm::StringRef data) {
    size_t opened = open(segmentField);
    writeVarint(1 << 3 | Varint);
    writeVarint(data.begin() - model.begin());
    writeVarint(2 << 3 | Varint);
    writeVarint(data.end() - model.begin());
    close(opened);
  }

  void writeDeferred(uint64_t number, llvm::StringRef attribute) {
    size_t opened = open(number);
    output += findLongListName(attribute);
    size_t tensor = open(tensorField);
    writeSegment(attribute);
    close(tensor);
    close(opened);
  }

  llvm::StringRef model;
  bool keepsAnnotations;
  std::string output;
};

} // namespace

Expected<std::string> stripModel(llvm::StringRef model, bool keepsAnnotations) {
  Stripper stripper(model, keepsAnnotations);
  TENCAST_CHECK(stripper.strip(model, Content::Model, 0));
  return stripper.takeOutput();
}

} // namespace tencast::onnx
