// Opens and identifies models.
#include "driver/Model.h"

#include "driver/GenericForm.h"
#include "import/stablehlo/Importer.h"

#include "llvm/Support/FileSystem.h"

namespace tencast::driver {

namespace fs = llvm::sys::fs;

Expected<Model> Model::open(llvm::StringRef path, bool acceptsDump) {
  Model model;
  TENCAST_TRY(File file, File::open(path));
  model.file.emplace(std::move(file));
  llvm::SmallString<256> absolute(path);
  model.absolutePath = fs::make_absolute(absolute) ? path : absolute.str();
  TENCAST_TRY(auto content, model.file->map());
  TENCAST_CHECK(
      model.explain(model.identify(content->getBuffer(), acceptsDump, path.ends_with(".mlir"))));
  return model;
}

Error Model::identify(llvm::StringRef content, bool acceptsDump, bool isNamedMlir) {
  if (!isNamedMlir && !looksLikeIR(content))
    return Error::success();
  stablehlo::Form form = stablehlo::findForm(content);
  format = form != stablehlo::Form::None ? Source::StableHlo
           : acceptsDump                 ? Source::Dump
                                         : Source::Onnx;
  if (form == stablehlo::Form::Foreign) {
    TENCAST_TRY(bytes, convertToGenericForm(content));
  }
  return Error::success();
}

Expected<Model> Model::fromBytes(llvm::StringRef bytes) {
  Model model;
  model.bytes = llvm::MemoryBuffer::getMemBufferCopy(bytes);
  if (!model.bytes)
    return makeError("out of memory: the model needs {0} bytes", bytes.size());
  TENCAST_CHECK(model.identify(bytes, /*acceptsDump=*/false));
  return model;
}

Expected<Source> Model::getSource() const {
  if (bytes)
    return Source{{bytes, file ? file->getPath() : ""}, format};
  TENCAST_TRY(auto buffer, file->map());
  // Messages read best with the user's own spelling, which holds until the process changes folder.
  bool isStillValid = fs::equivalent(file->getPath(), absolutePath);
  return Source{{std::move(buffer), isStillValid ? file->getPath() : absolutePath}, format};
}

Expected<importer::Summary> Model::summarize(const ShapeOptions &shapes) const {
  TENCAST_TRY(Source source, getSource());
  Expected<importer::Summary> summary = driver::summarize(source, shapes);
  if (!summary)
    return explain(summary.takeError());
  return summary;
}

Expected<std::string> Model::getDigest(const importer::Summary &summary,
                                       const ThreadPool &threads) const {
  TENCAST_TRY(Source source, getSource());
  std::string digests = tencast::getDigest(source.buffer->getBuffer(), threads);
  for (const std::string &path : summary.externalFiles) {
    TENCAST_TRY(auto data, mapFile(path));
    digests += tencast::getDigest(data->getBuffer(), threads);
  }
  return tencast::getDigest(digests);
}

Error Model::explain(Error error) const {
  if (!error || !file)
    return error;
  std::string message = llvm::toString(std::move(error));
  if (llvm::StringRef(message).starts_with(file->getPath() + ":"))
    return llvm::createStringError(message);
  return makeError("{0}: {1}", file->getPath(), message);
}

} // namespace tencast::driver
