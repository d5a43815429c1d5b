// Compares files by identity, and those that do not exist yet by where they will be.
#include "support/Overwrites.h"

#include "llvm/ADT/StringMap.h"
#include "llvm/Support/FileSystem.h"

#include <filesystem>
#include <sys/param.h>

namespace tencast {

std::string resolvePath(llvm::StringRef path) {
  std::error_code code;
  std::filesystem::path resolved = std::filesystem::absolute(path.str(), code);
  // Each turn follows links only up to the first missing file. A later ".." may cancel that, and a
  // link to a missing file is written through.
  for (int turn = 0; turn < MAXSYMLINKS && !code; ++turn) {
    std::filesystem::path next = std::filesystem::weakly_canonical(resolved, code);
    if (llvm::sys::fs::is_symlink_file(next.string()))
      next = next.parent_path() / std::filesystem::read_symlink(next, code);
    if (std::exchange(resolved, next) == next)
      break;
  }
  return code ? path.str() : resolved.string();
}

const std::string *findSameFile(llvm::StringRef path, llvm::ArrayRef<std::string> files) {
  std::string resolved = resolvePath(path);
  if (!llvm::sys::fs::is_regular_file(resolved))
    return nullptr;
  const std::string *found = llvm::find_if(
      files, [&](const std::string &file) { return llvm::sys::fs::equivalent(file, resolved); });
  return found == files.end() ? nullptr : found;
}

Error checkOverwrites(llvm::ArrayRef<std::string> inputs, llvm::ArrayRef<std::string> outputs) {
  llvm::StringMap<llvm::StringRef> places;
  for (const std::string &output : outputs) {
    if (const std::string *input = findSameFile(output, inputs))
      return makeError("writing {0} would replace {1}, and an input is not replaced; write to "
                       "another name or folder",
                       output, *input);
    if (auto [earlier, isNew] = places.try_emplace(resolvePath(output), output); !isNew)
      return makeError("the outputs {0} and {1} would be one file; give them different names",
                       earlier->second, output);
  }
  return Error::success();
}

Error makeForeignFileError(llvm::StringRef path, llvm::StringRef ours) {
  return makeError("'{0}' exists and is not {1}, so it is not replaced; remove it, or write to "
                   "another name or folder",
                   path, ours);
}

} // namespace tencast
