// Opens and identifies models.
#include "driver/ModelFile.h"

#include "driver/Frontends.h"
#include "support/ClassifiedError.h"

#include "llvm/Support/FileSystem.h"

namespace tencast::driver {
namespace {

/// Copying this much takes about a tenth of a second. A larger model is not held twice in memory.
constexpr int64_t maxCopiedBytes = 512 << 20;

std::string getAbsolutePath(llvm::StringRef path) {
  llvm::SmallString<256> absolute(path);
  return std::string(llvm::sys::fs::make_absolute(absolute) ? path : absolute.str());
}

} // namespace

Expected<ModelFile> ModelFile::open(llvm::StringRef path, bool acceptsDump) {
  ModelFile model;
  model.path = path;
  model.absolutePath = getAbsolutePath(path);
  TENCAST_TRY(auto content, model.files->get(path));
  TENCAST_CHECK(model.explain(model.identify(content, acceptsDump)));
  return model;
}

Error ModelFile::identify(const std::shared_ptr<llvm::MemoryBuffer> &content, bool acceptsDump) {
  Source source{content, path};
  frontend = &findFrontend(source, acceptsDump);
  TENCAST_TRY(auto converted, frontend->convert(source));
  if (!converted)
    return Error::success();
  bytes = std::move(converted);
  return std::exchange(files, std::make_shared<MappedFiles>())->checkUnchanged();
}

Expected<ModelFile> ModelFile::fromBytes(llvm::StringRef bytes) {
  std::shared_ptr<llvm::MemoryBuffer> copy = llvm::MemoryBuffer::getMemBufferCopy(bytes);
  if (!copy)
    return makeError("out of memory: the model needs {0} bytes", bytes.size());
  ModelFile model;
  model.bytes = copy;
  TENCAST_CHECK(model.identify(copy, /*acceptsDump=*/false));
  return model;
}

Expected<std::vector<std::string>> ModelFile::listEntries() const {
  TENCAST_TRY(Source source, getSource());
  Expected<std::vector<std::string>> names = frontend->listEntries(source);
  if (!names)
    return explain(names.takeError());
  return names;
}

Error ModelFile::selectEntry(llvm::StringRef name) {
  if (name.empty())
    return Error::success();
  TENCAST_TRY(std::vector<std::string> names, listEntries());
  if (names.empty())
    return explain(makeError("only a bundle or a TFLite model has entry points"));
  entry = name;
  return Error::success();
}

Expected<Source> ModelFile::getSource() const {
  if (bytes)
    return Source{bytes, path, nullptr, frontend, entry};
  TENCAST_TRY(auto buffer, files->get(absolutePath));
  // Messages read best with the user's own spelling, which holds until the process changes folder.
  bool isStillValid = getAbsolutePath(path) == absolutePath;
  return Source{std::move(buffer), isStillValid ? path : absolutePath, files, frontend, entry};
}

Expected<importer::Summary> ModelFile::summarize(const ImportOptions &importOptions) const {
  TENCAST_TRY(Source source, getSource());
  Expected<importer::Summary> summary = frontend->summarize(source, importOptions);
  if (!summary)
    return explain(summary.takeError());
  return summary;
}

Expected<std::string> ModelFile::getDigest(const importer::Summary &summary,
                                           const ThreadPool &threads) const {
  TENCAST_TRY(Source source, getSource());
  std::string digests = tencast::getDigest(source.buffer->getBuffer(), threads);
  for (const std::string &external : summary.externalFiles) {
    TENCAST_TRY(auto data, files->get(external));
    digests += tencast::getDigest(data->getBuffer(), threads);
  }
  TENCAST_CHECK(checkUnchanged());
  return tencast::getDigest(digests + entry);
}

Error ModelFile::checkUnchanged() const { return files->checkUnchanged(); }

ModelFile ModelFile::renew() const {
  ModelFile model = *this;
  model.files = std::make_shared<MappedFiles>(*files);
  model.files->forgetChanges();
  return model;
}

Error ModelFile::copyIfSmall(const importer::Summary &summary, const ThreadPool &threads) {
  for (const std::string &external : summary.externalFiles)
    TENCAST_CHECK(files->get(external).takeError());
  return files->getSize() <= maxCopiedBytes ? files->copyIntoMemory(threads) : Error::success();
}

void ModelFile::releasePages() const { files->releasePages(); }

Error ModelFile::explain(Error error) const {
  if (!error || path.empty())
    return error;
  ErrorReport report = ErrorReport::take(std::move(error));
  TENCAST_CHECK(checkUnchanged());
  if (!llvm::StringRef(report.message).starts_with(path + ":"))
    report.message = path + ": " + report.message;
  return report.toError();
}

} // namespace tencast::driver
