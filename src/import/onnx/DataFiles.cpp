// Collects the locations that tensors give.
#include "import/onnx/DataFiles.h"

#include "import/onnx/Model.h"
#include "import/onnx/Walk.h"
#include "support/Files.h"

#include "llvm/Support/Path.h"

namespace tencast::onnx {

static std::set<std::string> listDataFiles(auto &message, StringRef path) {
  std::set<std::string> files;
  walk(message, [&]<typename Part>(Part &part) {
    if constexpr (std::is_same_v<Part, proto::TensorProto>)
      for (const proto::StringStringEntryProto &entry : part.external_data())
        if (entry.key() == "location") {
          llvm::SmallString<256> location(entry.value());
          llvm::sys::path::remove_dots(location, /*remove_dot_dot=*/true);
          files.insert(joinPath(llvm::sys::path::parent_path(path), location));
        }
  });
  return files;
}

std::set<std::string> listDataFilesOfModel(const importer::Source &source) {
  std::optional<Model> model = llvm::expectedToOptional(Model::parse(source));
  return model ? listDataFiles(model->getMutableProto(), source.path) : std::set<std::string>();
}

std::set<std::string> listDataFilesOfTensor(const importer::Source &source) {
  // A larger file holds its data itself.
  constexpr size_t maxReferringBytes = 1 << 20;
  StringRef bytes = source.buffer->getBuffer();
  proto::TensorProto tensor;
  if (bytes.size() > maxReferringBytes || !tensor.ParseFromArray(bytes.data(), int(bytes.size())))
    return {};
  return listDataFiles(tensor, source.path);
}

} // namespace tencast::onnx
