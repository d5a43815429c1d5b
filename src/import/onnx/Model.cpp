// Parses a model file, and finds the bytes of its tensors.
#include "import/onnx/Model.h"

#include "import/Bits.h"
#include "import/onnx/Wire.h"
#include "import/onnx/tencast_onnx.pb.h"
#include "support/MappedFiles.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

#include <bit>

namespace tencast::onnx {
namespace {

namespace fs = llvm::sys::fs;
namespace path = llvm::sys::path;

static_assert(std::endian::native == std::endian::little, "ONNX's tensors are read in place");

/// Files that people mistake for a model, by their first bytes.
struct Impostor {
  size_t offset;
  llvm::StringLiteral magic;
  llvm::StringLiteral message;
};

constexpr auto impostors = std::to_array<Impostor>({
    {0, "version https://git-lfs",
     "this is a Git LFS pointer, not the model; fetch the model with `git lfs pull`"},
    {0, "PK\x03\x04",
     "this is a zip archive such as a PyTorch checkpoint, not an ONNX model; export one with "
     "torch.onnx.export, or give a file from torch.export.save by a path that ends in .pt2"},
    {0, "\x80\x02\x8a\x0a",
     "this is a PyTorch checkpoint, not an ONNX model; export one with torch.onnx.export"},
    {11, "\x8a\x0a\x6c\xfc", // The same, under a later protocol of pickle's.
     "this is a PyTorch checkpoint, not an ONNX model; export one with torch.onnx.export"},
    {4, "ORTM", "this is in ONNX Runtime's own format; use the .onnx file that it was made from"},
    {0, "GGUF", "this is a GGUF file, not an ONNX model"},
    {0, "\x89HDF", "this is an HDF5 file such as a Keras model, not an ONNX model"},
});

StringRef getExternalEntry(const proto::TensorProto &tensor, StringRef key) {
  for (const proto::StringStringEntryProto &entry : tensor.external_data())
    if (entry.key() == key)
      return entry.value();
  return {};
}

Expected<int64_t> getExternalNumber(const proto::TensorProto &tensor, StringRef key,
                                    int64_t fallback) {
  StringRef text = getExternalEntry(tensor, key);
  int64_t number = fallback;
  if (!text.empty() && text.getAsInteger(10, number))
    return makeError("the {0} of its external data, '{1}', is not a number", key, text);
  return number;
}

bool isInside(StringRef file, StringRef folder) {
  return file.consume_front(folder) && (folder.ends_with("/") || file.starts_with("/"));
}

/// The low `width` bytes of each value.
template <typename Repeated>
graph::Blob pack(const Repeated &values, int64_t width) {
  auto bytes = std::make_shared<std::string>();
  for (const auto &value : values)
    bytes->append(reinterpret_cast<const char *>(&value), width);
  return {{bytes, bytes->data()}, static_cast<int64_t>(bytes->size())};
}

graph::Blob packTypedData(const proto::TensorProto &tensor, ElementType type) {
  int64_t width = getInfo(type).bytes;
  switch (type) {
  case ElementType::Float32:
    return pack(tensor.float_data(), width);
  case ElementType::Float64:
    return pack(tensor.double_data(), width);
  case ElementType::Int64:
    return pack(tensor.int64_data(), width);
  case ElementType::UInt32:
  case ElementType::UInt64:
    return pack(tensor.uint64_data(), width);
  default:
    return pack(tensor.int32_data(), width);
  }
}

} // namespace

Expected<Model> Model::parse(const Source &source, bool keepsAnnotations) {
  StringRef bytes = source.buffer->getBuffer();
  if (bytes.empty())
    return makeError("the file is empty");
  for (const Impostor &impostor : impostors)
    if (bytes.substr(impostor.offset).starts_with(impostor.magic))
      return makeError("{0}", impostor.message);

  TENCAST_TRY(std::string stripped, stripModel(bytes, keepsAnnotations));
  if (!llvm::isInt<32>(static_cast<int64_t>(stripped.size())))
    return makeError("apart from its weights, the model is past the limit of 2 GB");
  Model model;
  model.source = source;
  model.parsed = std::make_shared<proto::ModelProto>();
  if (!model.parsed->ParseFromString(stripped))
    return makeError("the file is damaged, or is not an ONNX model");
  if (!model.parsed->has_graph() || model.parsed->opset_import().empty())
    return makeError("the file is truncated, or is not an ONNX model: it has no {0}",
                     model.parsed->has_graph() ? "opset" : "graph");
  model.strings = std::make_shared<StringTable>(*model.parsed);

  llvm::SmallString<256> absolute(source.path);
  if (!absolute.empty())
    if (std::error_code error = fs::make_absolute(absolute))
      return makeError("cannot find the model's folder: {0}", error.message());
  model.absolutePath = absolute.str();
  return model;
}

Expected<std::string> Model::findExternalFile(const proto::TensorProto &tensor) const {
  StringRef location = getExternalEntry(tensor, "location");
  if (auto found = externalFiles.find(location); found != externalFiles.end())
    return found->second;
  if (absolutePath.empty())
    return makeError("the model has external data in '{0}', so it must be opened by its path",
                     location);

  auto outside = [&] {
    return makeError("the external data '{0}' is outside the model's folder", location);
  };
  llvm::SmallString<256> relative(location);
  path::remove_dots(relative, /*remove_dot_dot=*/true);
  if (path::is_absolute(relative) || (!relative.empty() && *path::begin(relative) == ".."))
    return outside();

  llvm::SmallString<256> file(path::parent_path(absolutePath));
  path::append(file, relative);
  if (source.files && source.files->contains(file))
    return externalFiles[location] = file.str();
  llvm::SmallString<256> realFile;
  if (location.contains('\0') || fs::real_path(file, realFile) || !fs::is_regular_file(realFile))
    return makeError("the external data '{0}' is missing; it belongs beside the model", location);

  // In a Hugging Face cache, the model and its data are both links into one folder of blobs.
  llvm::SmallString<256> realFolder;
  llvm::SmallString<256> realModel;
  bool besideLink =
      !fs::real_path(path::parent_path(absolutePath), realFolder) && isInside(realFile, realFolder);
  bool besideTarget =
      !fs::real_path(absolutePath, realModel) && isInside(realFile, path::parent_path(realModel));
  if (!besideLink && !besideTarget)
    return outside();
  return externalFiles[location] = file.str();
}

std::shared_ptr<const proto::AttributeProto>
Model::parseDeferred(const proto::AttributeProto &attribute) const {
  using proto::AttributeProto;
  if (attribute.has_type() || !attribute.t().has_segment())
    return nullptr;
  const auto &range = attribute.t().segment();
  StringRef bytes = source.buffer->getBuffer().slice(range.begin(), range.end());
  auto list = std::make_shared<AttributeProto>();
  // A tensor or a graph in it would not have been stripped.
  bool isList =
      llvm::isInt<32>(std::ssize(bytes)) && list->ParseFromArray(bytes.data(), int(bytes.size())) &&
      llvm::is_contained({AttributeProto::INTS, AttributeProto::FLOATS, AttributeProto::STRINGS},
                         list->type());
  return isList ? list : nullptr;
}

Expected<Model::Located> Model::locate(const proto::TensorProto &tensor, int64_t size,
                                       graph::WeightStore &store) const {
  if (tensor.data_location() == proto::TensorProto::EXTERNAL) {
    TENCAST_TRY(std::string file, findExternalFile(tensor));
    TENCAST_TRY(int64_t offset, getExternalNumber(tensor, "offset", 0));
    TENCAST_TRY(int64_t length, getExternalNumber(tensor, "length", size));
    if (length < size)
      return makeError("its external data is too short: {0} bytes, of {1}", length, size);
    if (source.files) {
      TENCAST_TRY(auto bytes, source.files->get(file));
      store.addFile(file, std::move(bytes));
    }
    Expected<graph::Blob> mapped = store.map(file, offset, length);
    if (!mapped)
      return withContext("external data", mapped.takeError());
    return Located{std::move(*mapped), file, offset};
  }
  if (!tensor.has_segment())
    return Located();
  int64_t offset = tensor.segment().begin();
  return Located{
      {{source.buffer, source.buffer->getBufferStart() + offset}, tensor.segment().end() - offset},
      absolutePath,
      offset};
}

Expected<Tensor> Model::load(graph::Builder &builder, const proto::TensorProto &tensor,
                             StringRef name) const {
  TENCAST_TRY(ElementType type, getElementType(tensor.data_type()));
  Exprs shape(tensor.dims().begin(), tensor.dims().end());
  TENCAST_CHECK(checkShape(shape));
  // In a list of integers, each 6-bit float has one to itself.
  int64_t bits = getInfo(type).bits == 6 && !tensor.int32_data().empty() ? 8 : getInfo(type).bits;
  int64_t size = ceilDiv(product(shape) * bits, 8).getConstantTerm();

  auto *dialect = builder.getContext()->getLoadedDialect<graph::GraphDialect>();
  TENCAST_TRY(Located located, locate(tensor, size, dialect->getWeights()));
  graph::Blob bytes = located.bytes.data ? located.bytes : packTypedData(tensor, type);
  if (bytes.size != size)
    return makeError("it has {0} bytes of data, but {1}{2} needs {3}", bytes.size,
                     getInfo(type).name, describe(shape), size);

  bool isPacked = bits < 8;
  auto stored = graph::TensorType::get(isPacked ? Exprs{size} : shape,
                                       graph::getScalarType(builder.getContext(), type));
  Value constant = builder.constant(stored, bytes, name, located.file, located.offset);
  return Tensor{isPacked ? unpackFields(builder, constant, shape, bits) : constant, type};
}

} // namespace tencast::onnx
