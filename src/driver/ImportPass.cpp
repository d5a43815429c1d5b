// The pass `import`.
#include "driver/ImportPass.h"

#include "driver/ModelFile.h"
#include "graph/Pass.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"

namespace tencast::driver {
namespace {

class ImportPass : public graph::Pass<ImportPass, mlir::ModuleOp> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(ImportPass)
  static constexpr llvm::StringLiteral name = importPassName;
  static constexpr llvm::StringLiteral summary = "Replace the module by a model";

  ImportPass() = default;
  ImportPass(const ImportPass &other) : Pass(other) {}

  void getDependentDialects(mlir::DialectRegistry &registry) const override {
    registry.insert<graph::GraphDialect>();
  }

  void runOnOperation() override { fails(import()); }

  Option<std::string> file{*this, "file", llvm::cl::desc("The model's path")};
  Option<std::string> entry{*this, "entry", llvm::cl::desc("Its signature, if it has several")};
  ListOption<std::string> dims{*this, "dims", llvm::cl::desc("Each as NAME=MIN..MAX")};
  ListOption<std::string> inputShapes{*this, "shapes", llvm::cl::desc("Each as INPUT=1x3x8")};
  ListOption<std::string> outputs{*this, "outputs", llvm::cl::desc("The outputs to keep")};

private:
  static Expected<std::vector<int64_t>> parseSizes(StringRef text, StringRef separator) {
    std::vector<int64_t> sizes;
    for (StringRef size : llvm::split(text, separator))
      if (!text.empty() && (size.getAsInteger(10, sizes.emplace_back()) || sizes.back() < 0))
        return makeError("'{0}' is not a size", size);
    return sizes;
  }

  Error import() {
    ImportOptions options{.outputs = {outputs.begin(), outputs.end()}};
    for (StringRef dim : dims) {
      TENCAST_TRY(std::vector<int64_t> range, parseSizes(dim.rsplit('=').second, ".."));
      if (range.empty() || range.front() > range.back())
        return makeError("'{0}' is not NAME=MIN..MAX", dim);
      options.dims[dim.rsplit('=').first.str()] = {range.front(), range.back()};
    }
    for (StringRef shape : inputShapes) {
      auto [input, extents] = shape.rsplit('=');
      TENCAST_TRY(options.inputShapes[input.str()], parseSizes(extents, "x"));
    }
    TENCAST_TRY(ModelFile model, ModelFile::open(file));
    TENCAST_CHECK(model.selectEntry(entry));
    TENCAST_TRY(Source source, model.getSource());
    TENCAST_TRY(auto module, source.frontend->importModel(getContext(), source, options));
    getOperation().getRegion().takeBody(module->getRegion());
    return Error::success();
  }
};

} // namespace

std::unique_ptr<mlir::Pass> createImportPass(StringRef file, const ImportOptions &importOptions,
                                             StringRef entry) {
  auto pass = std::make_unique<ImportPass>();
  pass->entry = entry.str();
  llvm::SmallString<256> absolute(file);
  pass->file =
      (file.empty() || llvm::sys::fs::make_absolute(absolute) ? file : absolute.str()).str();
  for (const auto &[name, range] : importOptions.dims)
    pass->dims.push_back(llvm::formatv("{0}={1}..{2}", name, range.min, range.max));
  for (const auto &[name, shape] : importOptions.inputShapes)
    pass->inputShapes.push_back(llvm::formatv("{0}={1:$[x]}", name, llvm::iterator_range(shape)));
  for (const std::string &name : importOptions.outputs)
    pass->outputs.push_back(name);
  return pass;
}

} // namespace tencast::driver
