// Modes, owners and access lists.
#include "support/Permissions.h"

#include <cerrno>
#include <fcntl.h>
#include <linux/limits.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

namespace tencast {
namespace {

/// With a list, the group's bits of the mode are only a limit on what the list grants.
bool inheritAccessList(int descriptor, const std::string &path) {
  constexpr const char *name = "system.posix_acl_access";
  std::string list(XATTR_SIZE_MAX, '\0');
  if (ssize_t size = getxattr(path.c_str(), name, list.data(), list.size()); size >= 0)
    return fsetxattr(descriptor, name, list.data(), size, 0) == 0;
  // The folder may have given the new file a list that the old one lacks.
  auto hasNone = [] { return errno == ENODATA || errno == ENOTSUP; };
  return hasNone() && (fremovexattr(descriptor, name) == 0 || hasNone());
}

} // namespace

bool inheritPermissions(int descriptor, const std::string &path) {
  struct stat old{};
  if (stat(path.c_str(), &old) != 0)
    return false;
  mode_t mode = old.st_mode & ACCESSPERMS;
  if (fchown(descriptor, -1, old.st_gid) != 0 || !inheritAccessList(descriptor, path))
    mode &= S_IRWXU | (mode >> 3 & S_IRWXO); // The old group's members are now among the others.
  fchmod(descriptor, mode);
  // Only the administrator can give a file away.
  [[maybe_unused]] int isRefused = fchown(descriptor, old.st_uid, -1);
  return true;
}

void setUsualPermissions(int descriptor, const std::string &unusedPath) {
  // Reading the umask would change it for all threads, so an empty file shows its effect.
  int probe = open(unusedPath.c_str(), O_RDONLY | O_CREAT | O_EXCL | O_CLOEXEC, DEFFILEMODE);
  if (probe < 0)
    return;
  if (struct stat usual{}; fstat(probe, &usual) == 0)
    fchmod(descriptor, usual.st_mode & ACCESSPERMS);
  close(probe);
  unlink(unusedPath.c_str());
}

} // namespace tencast
