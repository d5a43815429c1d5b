// Reads a model's names, descriptions and properties.
#include "import/onnx/Metadata.h"

#include "import/onnx/Model.h"
#include "import/onnx/tencast_onnx.pb.h"

namespace tencast::onnx {

Expected<Metadata> readMetadata(const Source &source) {
  TENCAST_TRY(Model model, Model::parse(source));
  const proto::ModelProto &parsed = model.getProto();
  Metadata metadata{.producerName = parsed.producer_name(),
                    .graphName = parsed.graph().name(),
                    .domain = parsed.domain(),
                    .description = parsed.doc_string(),
                    .graphDescription = parsed.graph().doc_string(),
                    .version = parsed.model_version()};
  for (const proto::StringStringEntryProto &entry : parsed.metadata_props())
    metadata.properties[entry.key()] = entry.value();
  return metadata;
}

Expected<std::string> readInitializer(const Source &source, StringRef name) {
  TENCAST_TRY(Model model, Model::parse(source));
  graph::WeightStore store;
  for (const proto::TensorProto &tensor : model.getProto().graph().initializer()) {
    if (tensor.name() != name)
      continue;
    TENCAST_TRY(Model::Located located, model.locate(tensor, /*size=*/0, store));
    if (located.bytes.data)
      return std::string(located.bytes.data.get(), located.bytes.size);
  }
  return makeError("the model has no initializer '{0}' with raw data", name);
}

} // namespace tencast::onnx
