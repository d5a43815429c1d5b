// A parsed model, whose weights stay where they lie.
#pragma once

#include "import/onnx/DataTypes.h"
#include "import/onnx/StringTable.h"

#include <memory>

namespace tencast::onnx {

namespace proto {
class AttributeProto;
class GraphProto;
class ModelProto;
class TensorProto;
class ValueInfoProto;
} // namespace proto

class Model {
public:
  static Expected<Model> parse(const Source &source, bool keepsAnnotations = false);

  const proto::ModelProto &getProto() const { return *parsed; }
  proto::ModelProto &getMutableProto() { return *parsed; }
  const StringTable &getStrings() const { return *strings; }

  struct Located {
    graph::Blob bytes; ///< With no data, if the tensor lists its values itself.
    std::string file;  ///< Empty for a model in memory.
    int64_t offset = 0;
  };
  /// The dense bytes of a tensor, where they lie. `size` serves external data that states none.
  Expected<Located> locate(const proto::TensorProto &tensor, int64_t size,
                           graph::WeightStore &store) const;

  /// A constant that aliases the tensor's bytes, in the model or in its external data.
  Expected<Tensor> load(graph::Builder &builder, const proto::TensorProto &tensor,
                        StringRef name) const;

  /// Parses an attribute that `stripModel` has deferred. Null if it has not, or the list is
  /// damaged.
  std::shared_ptr<const proto::AttributeProto>
  parseDeferred(const proto::AttributeProto &attribute) const;

  /// The path of the file that holds an external tensor. Fails if the file is missing, or outside
  /// the model's folder.
  Expected<std::string> findExternalFile(const proto::TensorProto &tensor) const;

private:
  Source source;
  std::string absolutePath;
  std::shared_ptr<proto::ModelProto> parsed;
  std::shared_ptr<const StringTable> strings;
  mutable llvm::StringMap<std::string> externalFiles; ///< By the location that the model gives.
};

} // namespace tencast::onnx
