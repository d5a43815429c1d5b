// LLD takes only paths, so it gets paths to descriptors, or into a temporary folder.
#include "object/Linker.h"

#include "support/Descriptor.h"
#include "support/Files.h"
#include "llvm/Isolation.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/Errno.h"
#include "llvm/Support/FileSystem.h"

#include <fcntl.h>
#include <mutex>
#include <poll.h>
#include <sys/eventfd.h>
#include <thread>
#include <unistd.h>

namespace tencast::object {
namespace {

/// Gives `produce` the path of a pipe, and returns what it writes there. LLD would replace a
/// regular file by a new one in the same folder, which a file in memory does not have.
Expected<std::string> captureOutput(llvm::function_ref<Error(const std::string &)> produce) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0)
    return getSystemError("create a pipe");
  Descriptor readEnd(ends[0]);
  Descriptor writeEnd(ends[1]);
  // Closing the pipe cannot signal the end, since a process that forks meanwhile holds it open.
  Descriptor finished(eventfd(0, EFD_CLOEXEC));
  if (finished.get() < 0)
    return getSystemError("create an event");
  TENCAST_TRY(std::string path, writeEnd.getPath());

  std::string output;
  std::thread reader([&] {
    std::array<char, 16384> chunk{};
    // The event is polled first: if it is set, all output was in the pipe when that was polled.
    std::array<pollfd, 2> sources = {{{finished.get(), POLLIN, 0}, {readEnd.get(), POLLIN, 0}}};
    while (llvm::sys::RetryAfterSignal(-1, poll, sources.data(), sources.size(), -1) > 0 &&
           sources[1].revents != 0)
      if (ssize_t count = read(readEnd.get(), chunk.data(), chunk.size()); count > 0)
        output.append(chunk.data(), count);
  });
  Error outcome = produce(path);
  eventfd_write(finished.get(), 1);
  reader.join();
  if (outcome)
    return outcome;
  return output;
}

Error runCommand(lld::DriverDef driver, llvm::ArrayRef<std::string> command) {
  auto words = llvm::to_vector(
      llvm::map_range(command, [](const std::string &word) { return word.c_str(); }));
  std::string messages;
  llvm::raw_string_ostream stream(messages);
  std::unique_lock lock(native::getLLVMOptionsMutex());
  if (lld::lldMain(words, stream, stream, driver).retCode != 0)
    return makeError("cannot link the object: {0}", llvm::StringRef(messages).trim());
  return Error::success();
}

} // namespace

Expected<std::string> runLinker(lld::DriverDef driver, llvm::ArrayRef<llvm::StringRef> objects,
                                std::vector<std::string> command) {
  std::vector<Descriptor> files;
  for (llvm::StringRef object : objects) {
    TENCAST_TRY(Descriptor file, createMemoryFile(object));
    TENCAST_TRY(command.emplace_back(), file.getPath());
    files.push_back(std::move(file));
  }
  return captureOutput([&](const std::string &output) -> Error {
    command.insert(command.end(), {"-o", output});
    return runCommand(driver, command);
  });
}

Expected<std::vector<std::string>> runLinkerInFolder(
    lld::DriverDef driver, llvm::StringRef object, llvm::ArrayRef<std::string> outputs,
    llvm::function_ref<std::vector<std::string>(const std::string &, llvm::ArrayRef<std::string>)>
        getCommand) {
  namespace fs = llvm::sys::fs;
  llvm::SmallString<128> folder;
  if (std::error_code code = fs::createUniqueDirectory("tencast", folder))
    return makeError("cannot create a temporary folder to link in: {0}; set TMPDIR to one that can "
                     "be written",
                     code.message());
  llvm::scope_exit removeFolder([&] { std::ignore = fs::remove_directories(folder); });
  if (std::error_code code = fs::setPermissions(folder, fs::owner_all))
    return makeError("cannot make the folder '{0}' private: {1}", folder, code.message());

  TENCAST_TRY(Descriptor input, createMemoryFile(object));
  TENCAST_TRY(std::string inputPath, input.getPath());
  std::vector<std::string> paths;
  for (const std::string &name : outputs)
    paths.push_back(joinPath(folder, name));
  // The first may hold the weights, and LLD would exit if the disk had no room for it.
  auto linkThrough = [&](const std::string &pipe) -> Error {
    if (std::error_code code = fs::create_link(pipe, paths.front()))
      return makeError("cannot create '{0}': {1}", paths.front(), code.message());
    return runCommand(driver, getCommand(inputPath, paths));
  };
  std::vector<std::string> contents;
  TENCAST_TRY(contents.emplace_back(), captureOutput(linkThrough));
  for (const std::string &path : llvm::drop_begin(paths)) {
    TENCAST_TRY(auto content, mapFile(path));
    contents.push_back(content->getBuffer().str());
  }
  return contents;
}

} // namespace tencast::object
