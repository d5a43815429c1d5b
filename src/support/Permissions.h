// Who may read a file that takes a path.
#pragma once

#include <string>

namespace tencast {

/// Gives an open file the owner, group, mode and access list of the file at `path`, which it is to
/// replace. Where the system refuses a part of that, the file is left more private, never less.
/// False if there is no such file.
bool inheritPermissions(int descriptor, const std::string &path);

/// Gives it the mode of a new file at `unusedPath`, which the umask or the folder decides.
void setUsualPermissions(int descriptor, const std::string &unusedPath);

} // namespace tencast
