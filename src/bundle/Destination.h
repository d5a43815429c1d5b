// The folder that a bundle goes into, in which it replaces only the files of an earlier bundle.
#pragma once

#include "support/Error.h"

#include "llvm/ADT/ArrayRef.h"

#include <string>
#include <vector>

namespace tencast::bundle {

class Destination {
public:
  /// Fails if one of `files`, which are names in `folder`, is taken by a file that `compile` did
  /// not write. It writes nothing. `inputs` are the paths of what the compilation reads.
  static Expected<Destination> claim(llvm::StringRef folder, llvm::StringRef name,
                                     llvm::ArrayRef<std::string> files,
                                     std::vector<std::string> inputs);

  const std::string &getFolder() const { return folder; }

  /// Weights carry no mark. If nothing in the folder vouches for their file, it is replaced only
  /// where that loses nothing: by `content` that starts with all that it holds.
  Error checkWeights(llvm::StringRef file, llvm::StringRef content) const;

  /// The paths of the files that only the earlier bundle has, if nobody has changed them. An old
  /// library beside new weights would give wrong answers.
  std::vector<std::string> findOutdated() const;

private:
  std::string folder;
  std::string name;
  std::vector<std::string> files;
  std::vector<std::string> inputs;
  std::vector<std::string> doubtfulWeights;
};

} // namespace tencast::bundle
