// Verifies a file, and resolves its indices.
#include "import/tflite/Model.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/JSON.h"

namespace tencast::tflite {
namespace {

static_assert(std::endian::native == std::endian::little, "TFLite's tensors are read in place");

/// The only version of the format since 2017.
constexpr uint32_t formatVersion = 3;

template <typename... Arguments>
Error makeDamageError(const char *format, Arguments &&...arguments) {
  return withContext("the TFLite file is damaged",
                     makeError(format, std::forward<Arguments>(arguments)...));
}

template <typename Table>
auto getTables(const flatbuffers::Vector<flatbuffers::Offset<Table>> *list) {
  return llvm::map_range(llvm::seq(list ? list->size() : 0),
                         [list](uint32_t index) { return list->Get(index); });
}

class UniqueNames {
public:
  std::string add(const std::string &wanted, const llvm::Twine &fallback) {
    std::string name = wanted.empty() ? fallback.str() : wanted;
    while (int64_t earlier = counts[name]++)
      name += "." + std::to_string(earlier);
    return name;
  }

private:
  llvm::StringMap<int64_t> counts;
};

/// Bytes inside the flatbuffer or, in a large file, after it. An offset of 1 is a placeholder.
Expected<StringRef> findBytes(const Model &model, const flatbuffers::Vector<uint8_t> *inside,
                              uint64_t offset, uint64_t size) {
  StringRef file = model.source.buffer->getBuffer();
  if (offset <= 1)
    return inside ? llvm::toStringRef(ArrayRef(inside->data(), inside->size())) : StringRef();
  if (offset > file.size() || size > file.size() - offset)
    return makeError("the TFLite file is truncated: it has {0} bytes, but names {1} at offset {2}",
                     file.size(), size, offset);
  return file.substr(offset, size);
}

Quantization readQuantization(const TensorInfo &tensor) {
  const schema::QuantizationParameters *parameters = tensor.raw->quantization();
  if (!parameters || isFloat(tensor.type) || tensor.type == ElementType::Bool)
    return {};
  SmallVector<float> scales = toList<float>(parameters->scale());
  Ints zeroPoints = toList(parameters->zero_point());
  if (scales.empty() || (scales.size() == 1 && scales[0] == 0))
    return {};
  if (zeroPoints.size() <= 1)
    zeroPoints.resize(scales.size(), zeroPoints.empty() ? 0 : int64_t(zeroPoints[0]));
  // Old converters give a bias the axis of its filter.
  bool hasAxis = scales.size() > 1 && tensor.shape.size() > 1;
  return {{scales.begin(), scales.end()},
          {zeroPoints.begin(), zeroPoints.end()},
          hasAxis ? parameters->quantized_dimension() : 0};
}

Expected<TensorInfo> readTensor(const Model &model, const schema::Tensor *raw) {
  TensorInfo tensor{.raw = raw,
                    .name = readName(raw->name()),
                    .type = findElementType(raw->type()).value_or(ElementType::Float32),
                    .shape = toList(raw->shape())};
  tensor.quantization = readQuantization(tensor);
  const auto *buffers = model.raw->buffers();
  // Buffer 0 stands for none, even if the list is empty.
  if (buffers && raw->buffer() < buffers->size()) {
    const schema::Buffer *buffer = buffers->Get(raw->buffer());
    TENCAST_TRY(tensor.data, findBytes(model, buffer->data(), buffer->offset(), buffer->size()));
  } else if (raw->buffer() != 0) {
    return makeDamageError("tensor '{0}' names buffer {1}, which does not exist", tensor.name,
                           raw->buffer());
  }
  return tensor;
}

Expected<TensorIndices> readIndices(const Subgraph &subgraph, const flatbuffers::Vector<int> *list,
                                    const llvm::Twine &owner, bool mayBeAbsent) {
  TensorIndices indices = toList<int32_t>(list);
  for (int32_t index : indices)
    if (index < (mayBeAbsent ? -1 : 0) || index >= std::ssize(subgraph.tensors))
      return makeDamageError("{0} names tensor {1}, but there are only {2}", owner.str(), index,
                             subgraph.tensors.size());
  return indices;
}

Expected<OperatorInfo> readOperator(const Model &model, const Subgraph &subgraph,
                                    const schema::Operator *raw) {
  const auto *codes = model.raw->operator_codes();
  if (!codes || raw->opcode_index() >= codes->size())
    return makeDamageError("an operator has the code {0}, which does not exist",
                           raw->opcode_index());
  const schema::OperatorCode *code = codes->Get(raw->opcode_index());
  // Old files have only the narrow field, in which new ones write at most 127.
  auto builtin =
      std::max(code->builtin_code(), schema::BuiltinOperator(code->deprecated_builtin_code()));
  OperatorInfo op{.raw = raw, .isCustom = builtin == schema::BuiltinOperator::CUSTOM};
  op.type = op.isCustom ? readName(code->custom_code()) : EnumNameBuiltinOperator(builtin);
  if (op.type.empty())
    op.type = llvm::formatv("operator {0}", int(builtin));
  TENCAST_TRY(op.inputs, readIndices(subgraph, raw->inputs(), op.type, true));
  TENCAST_TRY(op.outputs, readIndices(subgraph, raw->outputs(), op.type, false));
  TENCAST_TRY(op.intermediates, readIndices(subgraph, raw->intermediates(), op.type, true));
  TENCAST_TRY(op.customOptions,
              findBytes(model, raw->custom_options(), raw->large_custom_options_offset(),
                        raw->large_custom_options_size()));
  return op;
}

Expected<Subgraph> readSubgraph(const Model &model, const schema::SubGraph *raw,
                                UniqueNames &nodeNames) {
  Subgraph subgraph{.name = readName(raw->name())};
  for (const schema::Tensor *tensor : getTables(raw->tensors())) {
    TENCAST_TRY(TensorInfo info, readTensor(model, tensor));
    if (info.name.empty())
      info.name = "tensor" + std::to_string(subgraph.tensors.size());
    subgraph.tensors.push_back(std::move(info));
  }
  TENCAST_TRY(subgraph.inputs, readIndices(subgraph, raw->inputs(), "an input", false));
  TENCAST_TRY(subgraph.outputs, readIndices(subgraph, raw->outputs(), "an output", false));
  for (const schema::Operator *op : getTables(raw->operators())) {
    TENCAST_TRY(OperatorInfo info, readOperator(model, subgraph, op));
    info.name = nodeNames.add(info.outputs.empty() ? "" : subgraph.tensors[info.outputs[0]].name,
                              info.type);
    subgraph.operators.push_back(std::move(info));
  }
  return subgraph;
}

using TensorMaps = flatbuffers::Vector<flatbuffers::Offset<schema::TensorMap>>;

/// The subgraph's order, with the signature's names. Only an output may have several.
Expected<std::vector<Entry::Port>> readPorts(const Subgraph &subgraph, const TensorMaps *named,
                                             bool areOutputs) {
  const TensorIndices &tensors = areOutputs ? subgraph.outputs : subgraph.inputs;
  std::multimap<int32_t, std::string> names;
  for (const schema::TensorMap *map : getTables(named)) {
    auto tensor = int32_t(map->tensor_index());
    if (!llvm::is_contained(tensors, tensor))
      return makeDamageError("a signature's '{0}' is not an {1} of its subgraph",
                             readName(map->name()), areOutputs ? "output" : "input");
    names.emplace(tensor, readName(map->name()));
  }
  std::vector<Entry::Port> ports;
  UniqueNames unique;
  auto add = [&](int32_t tensor, const std::string &name) {
    ports.push_back({unique.add(name, subgraph.tensors[tensor].name), tensor});
  };
  for (int32_t tensor : tensors) {
    auto name = names.lower_bound(tensor);
    bool isNamed = name != names.end() && name->first == tensor;
    add(tensor, isNamed ? names.extract(name).mapped() : "");
  }
  if (areOutputs)
    for (const auto &[tensor, name] : names)
      add(tensor, name);
  return ports;
}

/// `signature` is null for a file that has none.
Expected<Entry> readEntry(const Model &model, const schema::SignatureDef *signature) {
  Entry entry;
  if (signature)
    entry = {readName(signature->signature_key()), signature->subgraph_index()};
  if (entry.subgraph >= std::ssize(model.subgraphs))
    return makeDamageError("it has no subgraph {0}", entry.subgraph);
  const Subgraph &subgraph = model.subgraphs[entry.subgraph];
  TENCAST_TRY(entry.inputs, readPorts(subgraph, signature ? signature->inputs() : nullptr, false));
  TENCAST_TRY(entry.outputs, readPorts(subgraph, signature ? signature->outputs() : nullptr, true));
  return entry;
}

} // namespace

std::string readName(const flatbuffers::String *text) {
  StringRef name = toText(text).split('\0').first;
  return llvm::json::isUTF8(name) ? name.str() : llvm::json::fixUTF8(name);
}

Expected<Model> Model::parse(const Source &source) {
  ArrayRef<uint8_t> bytes = llvm::arrayRefFromStringRef(source.buffer->getBuffer());
  // In a larger file, weights follow the flatbuffer.
  flatbuffers::Verifier verifier(bytes.data(),
                                 std::min<size_t>(bytes.size(), FLATBUFFERS_MAX_BUFFER_SIZE - 1));
  if (!schema::VerifyModelBuffer(verifier))
    return makeError("the TFLite file is truncated or damaged: its tables fail verification");
  Model model{.source = source, .raw = schema::GetModel(bytes.data())};
  if (model.raw->version() != formatVersion)
    return makeError("the TFLite file has version {0} of the format, but only {1} is supported",
                     model.raw->version(), formatVersion);

  llvm::SmallString<256> absolute(source.path);
  if (!absolute.empty())
    if (std::error_code error = llvm::sys::fs::make_absolute(absolute))
      return makeError("cannot find the model's folder: {0}", error.message());
  model.absolutePath = absolute.str();

  UniqueNames nodeNames;
  for (const schema::SubGraph *subgraph : getTables(model.raw->subgraphs())) {
    TENCAST_TRY(Subgraph read, readSubgraph(model, subgraph, nodeNames));
    model.subgraphs.push_back(std::move(read));
  }
  auto signatures = llvm::to_vector(getTables(model.raw->signature_defs()));
  if (signatures.empty())
    signatures.push_back(nullptr);
  UniqueNames entryNames;
  for (const schema::SignatureDef *signature : signatures) {
    TENCAST_TRY(Entry entry, readEntry(model, signature));
    entry.name = entryNames.add(entry.name, "main");
    model.entries.push_back(std::move(entry));
  }
  return model;
}

Expected<const Entry *> Model::findEntry() const {
  if (source.entry.empty() && entries.size() == 1)
    return &entries.front();
  // That is TensorFlow's name for the signature to use when none is asked for.
  auto found = std::ranges::find(entries, source.entry.empty() ? "serving_default" : source.entry,
                                 &Entry::name);
  if (found != entries.end())
    return &*found;
  if (source.entry.empty())
    return makeError("the model has the signatures {0}; choose one with --entry",
                     listNames(entries));
  return makeError("the model has no signature '{0}'; it has {1}", source.entry,
                   listNames(entries));
}

} // namespace tencast::tflite
