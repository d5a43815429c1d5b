// ONNX as a front end.
#include "import/onnx/DataFiles.h"
#include "import/onnx/ExportedProgram.h"
#include "import/onnx/Families.h"
#include "import/onnx/InputTypes.h"
#include "import/onnx/Metadata.h"
#include "import/onnx/NodeNames.h"

#include "mlir/IR/BuiltinOps.h"

namespace tencast::onnx {
namespace {

class OnnxFrontend final : public Frontend {
public:
  llvm::StringRef getName() const override { return "ONNX"; }
  OperatorFamilies listOperators() const override { return onnx::listOperators(); }

  /// Protobuf has no magic number, so any file that is not MLIR may be a model.
  bool recognizes(const Source &source) const override { return !source.looksLikeMlir(); }

  Expected<Summary> summarize(const Source &source, const ImportOptions &options) const override {
    return onnx::summarize(source, options);
  }
  Expected<std::vector<InputType>>
  readInputTypes(const Source &source, llvm::ArrayRef<std::string> names) const override {
    return onnx::readInputTypes(source, names);
  }
  Expected<mlir::OwningOpRef<mlir::ModuleOp>>
  importModel(mlir::MLIRContext &context, const Source &source,
              const ImportOptions &options) const override {
    return onnx::importModel(context, source, options);
  }
  Expected<std::unique_ptr<llvm::MemoryBuffer>> convert(const Source &source) const override {
    return convertExportedProgram(source);
  }
  Expected<Metadata> readMetadata(const Source &source) const override {
    return onnx::readMetadata(source);
  }
  Expected<std::optional<NodeNames>> readNodeNames(const Source &source) const override {
    return onnx::readNodeNames(source);
  }
  std::set<std::string> listDataFiles(const Source &source) const override {
    return listDataFilesOfModel(source);
  }
};

} // namespace

const Frontend &getFrontend() {
  static const OnnxFrontend frontend;
  return frontend;
}

} // namespace tencast::onnx
