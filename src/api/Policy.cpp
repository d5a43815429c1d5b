// `tencast mlgo export`.
#include "api/Convert.h"
#include "debug/Crash.h"
#include "driver/Policies.h"
#include "session/Cache.h"
#include "support/Digest.h"
#include "llvm/regalloc/Export.h"

#include "llvm/Support/FileSystem.h"

namespace tencast::api {

std::string exportPolicy(const PolicyExport &request) {
  namespace exported = regalloc::exported;
  auto read = [](const std::string &path) { return unwrap(readFile(path))->getBuffer().str(); };
  std::string source = request.policy.empty() ? driver::getShippedPolicy(request.architecture).str()
                                              : read(request.policy);
  Expected<driver::CompiledPolicy> compiled =
      driver::compilePolicy(source, request.architecture, unwrap(Target::get("", request.cpu)));
  if (!compiled)
    check(withContext(request.policy, compiled.takeError()));

  // The loader goes last, so that no compiler finds half an export.
  std::pair<llvm::StringRef, std::string> files[] = {
      {exported::source, source},
      {exported::network, compiled->library},
      {exported::constants, compiled->constants},
      {exported::weights, compiled->weights},
      {exported::summary, compiled->architecture + " " + std::to_string(compiled->weights.size())},
      {exported::advisor, read(debug::getToolPath("../lib/" + exported::advisor.str()))},
      {exported::loader, read(debug::getToolPath("../lib/" + exported::loader.str()))}};
  std::string digests;
  for (const auto &[name, content] : files)
    digests += getDigest(content);

  llvm::SmallString<128> parent(request.folder);
  if (parent.empty()) {
    std::string cache = session::Cache::getFolder();
    if (cache.empty())
      throw Error("there is no folder for caches; name one with -o");
    parent = joinPath(cache, "policies");
  }
  check(llvm::errorCodeToError(llvm::sys::fs::make_absolute(parent)));
  std::string folder = joinPath(parent, compiled->architecture + "-" + getDigest(digests));
  auto mode = request.folder.empty() ? llvm::sys::fs::owner_all : llvm::sys::fs::all_all;
  if (std::error_code code =
          llvm::sys::fs::create_directories(folder, /*IgnoreExisting=*/true, mode))
    check(makeError("cannot create the folder '{0}': {1}", folder, code.message()));
  for (const auto &[name, content] : files) {
    std::string path = joinPath(folder, name);
    auto old = llvm::expectedToOptional(mapFile(path));
    if (!old || (*old)->getBuffer() != content)
      check(writeFile(path, {content}));
  }
  return joinPath(folder, exported::loader);
}

} // namespace tencast::api
