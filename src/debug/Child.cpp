// A child writes its output, and all that it prints, to files in memory.
#include "debug/Child.h"

#include "debug/Crash.h"
#include "support/Clock.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/Errno.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Regex.h"

#include <chrono>
#include <csignal>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>

namespace tencast::debug {
namespace {

using llvm::StringRef;

/// Of what a child has printed, only the end is kept.
constexpr size_t maxLogBytes = 4096;
constexpr size_t tensorAlignment = 64;

volatile std::sig_atomic_t isInterrupted = 0;
int outputFile = -1; ///< In a child.

void writeOutput(const ChildOutput &output) {
  llvm::raw_fd_ostream stream(outputFile, /*shouldClose=*/false);
  auto writeNumber = [&](int64_t number) {
    stream.write(reinterpret_cast<const char *>(&number), sizeof(number));
  };
  writeNumber(std::ssize(output.text));
  stream << output.text;
  for (const HostTensor &tensor : output.tensors) {
    writeNumber(int64_t(tensor.type));
    writeNumber(std::ssize(tensor.shape));
    llvm::for_each(tensor.shape, writeNumber);
    stream.write_zeros(-stream.tell() % tensorAlignment);
    stream.write(tensor.data.get(), tensor.getByteSize());
  }
}

/// The tensors stay in the mapping.
ChildOutput readOutput(const std::shared_ptr<llvm::MemoryBuffer> &bytes) {
  const char *next = bytes->getBufferStart();
  auto readNumber = [&] {
    int64_t number = 0;
    std::memcpy(&number, std::exchange(next, next + sizeof(number)), sizeof(number));
    return number;
  };
  ChildOutput output;
  if (next == bytes->getBufferEnd())
    return output;
  int64_t length = readNumber();
  output.text.assign(std::exchange(next, next + length), length);
  while (next < bytes->getBufferEnd()) {
    HostTensor &tensor = output.tensors.emplace_back(HostTensor{ElementType(readNumber())});
    tensor.shape.resize(readNumber());
    std::ranges::generate(tensor.shape, readNumber);
    next += -size_t(next - bytes->getBufferStart()) % tensorAlignment;
    tensor.data = {bytes, const_cast<char *>(next)};
    next += tensor.getByteSize();
  }
  return output;
}

Expected<std::shared_ptr<llvm::MemoryBuffer>> readFile(int file) {
  auto bytes = llvm::MemoryBuffer::getOpenFile(file, "a child's output", -1,
                                               /*RequiresNullTerminator=*/false);
  if (!bytes)
    return makeError("cannot read what a child process wrote: {0}", bytes.getError().message());
  return std::move(*bytes);
}

void becomeChild(int output, int log) {
  setpgid(0, 0);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  for (int number : {SIGINT, SIGTERM, SIGHUP})
    std::signal(number, SIG_DFL);
  rlimit noCore{};
  setrlimit(RLIMIT_CORE, &noCore);
  dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  dup2(log, STDOUT_FILENO);
  dup2(log, STDERR_FILENO);
  outputFile = output;
  stopReproducing();
  setCrashSite("", "");
}

/// The child's status, unless it had to be killed.
std::optional<int> wait(pid_t child, double seconds) {
  constexpr double minPauseSeconds = 100e-6;
  constexpr double maxPauseSeconds = 20e-3;
  double start = getSeconds();
  siginfo_t ended{};
  // Until it is reaped, no other process can take the number of its group.
  while (waitid(P_PID, child, &ended, WEXITED | WNOHANG | WNOWAIT) == 0 && ended.si_pid == 0 &&
         !isInterrupted && getSeconds() - start < seconds)
    std::this_thread::sleep_for(std::chrono::duration<double>(
        std::clamp((getSeconds() - start) / 16, minPauseSeconds, maxPauseSeconds)));
  kill(-child, SIGKILL);
  int status = 0;
  llvm::sys::RetryAfterSignal(-1, waitpid, child, &status, 0);
  return ended.si_pid == 0 ? std::nullopt : std::optional(status);
}

constexpr llvm::StringLiteral passPhrase = ", in the pass '";

std::string eraseAll(std::string text, StringRef pattern) {
  llvm::Regex regex(pattern);
  while (regex.match(text))
    text = regex.sub("", text);
  return text;
}

} // namespace

std::string ChildResult::getFailureSignature() const {
  if (kind != InternalError && kind != Crash)
    return kind == Timeout ? "timeout" : "";
  // Before the report of a signal stands the message of an assertion. The address must stay.
  auto [message, signal] = StringRef(output.text).split(signalReport);
  if (kind == InternalError)
    message = message.substr(message.find(internalError));
  return eraseAll(message.str(), R"((node '[^']*'|line [0-9]+): |\[[^]]*\]|[0-9]+)") + signal.str();
}

Expected<ChildResult> runInChild(llvm::function_ref<Expected<ChildOutput>()> work, double seconds) {
  int output = memfd_create("report", MFD_CLOEXEC);
  int log = memfd_create("log", MFD_CLOEXEC);
  llvm::scope_exit closeFiles([&] { close(output), close(log); });
  pid_t child = output < 0 || log < 0 ? -1 : fork();
  if (child < 0)
    return makeError("cannot start a process: {0}", llvm::sys::StrError());
  if (child == 0) {
    becomeChild(output, log);
    Expected<ChildOutput> made = work();
    if (made)
      finishChild(*made);
    llvm::errs() << llvm::toString(made.takeError());
    if (!getCrashSite().empty())
      llvm::errs() << passPhrase << getCrashSite() << "'";
    _exit(1);
  }
  setpgid(child, child);
  std::optional<int> status = wait(child, seconds);
  if (isInterrupted)
    return makeError("interrupted");

  ChildResult result;
  if (status == 0) {
    TENCAST_TRY(auto bytes, readFile(output));
    result.output = readOutput(bytes);
    return result;
  }
  TENCAST_TRY(auto printed, readFile(log));
  StringRef text = printed->getBuffer().take_back(maxLogBytes).trim();
  result.output.text = text;
  result.pass = text.rsplit(passPhrase).second.split('\'').first;
  result.kind = !status                        ? ChildResult::Timeout
                : WIFSIGNALED(*status)         ? ChildResult::Crash
                : text.contains(internalError) ? ChildResult::InternalError
                                               : ChildResult::BadInput;
  if (result.kind == ChildResult::Timeout)
    result.output.text = llvm::formatv("it did not end within {0:F0} s", seconds);
  else if (result.kind == ChildResult::Crash && text.empty())
    result.output.text =
        llvm::formatv("{0}{1}", signalReport.drop_back(3), strsignal(WTERMSIG(*status)));
  return result;
}

void finishChild(const ChildOutput &output) {
  writeOutput(output);
  _exit(0);
}

Expected<ChildResult> runProgram(llvm::ArrayRef<std::string> arguments, double seconds) {
  std::vector<char *> argv;
  for (const std::string &argument : arguments)
    argv.push_back(const_cast<char *>(argument.c_str()));
  argv.push_back(nullptr);
  return runInChild(
      [&]() -> Expected<ChildOutput> {
        execvp(argv[0], argv.data());
        return makeError("cannot run '{0}': {1}", argv[0], llvm::sys::StrError());
      },
      seconds);
}

void interruptOnSignals() {
  for (int number : {SIGINT, SIGTERM, SIGHUP})
    if (std::signal(number, [](int) { isInterrupted = 1; }) == SIG_IGN)
      std::signal(number, SIG_IGN);
}

SharedCount::SharedCount()
    : count(static_cast<int64_t *>(mmap(nullptr, sizeof(int64_t), PROT_READ | PROT_WRITE,
                                        MAP_SHARED | MAP_ANONYMOUS, -1, 0))) {
  if (count == MAP_FAILED)
    throw std::bad_alloc();
}

SharedCount::~SharedCount() { munmap(count, sizeof(int64_t)); }

} // namespace tencast::debug
