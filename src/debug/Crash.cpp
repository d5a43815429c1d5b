// The signal handler. All that it needs is made beforehand, so it allocates nothing.
#include "debug/Crash.h"

#include "support/Files.h"
#include "support/Shell.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Signals.h"

#include <atomic>
#include <charconv>
#include <csignal>
#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

namespace tencast::debug {
namespace {

using llvm::StringRef;
namespace fs = llvm::sys::fs;

constexpr const char *positionVariable = "TENCAST_RERUN_POSITION";
constexpr const char *pathVariable = "TENCAST_RERUN_PATH";
constexpr const char *ownProgram = "/proc/self/exe";
/// Printing the stack allocates, and may wait for ever on a lock that the crash holds.
constexpr unsigned stackTraceSeconds = 30;

constexpr auto signals = std::to_array<std::pair<int, llvm::StringLiteral>>({
    {SIGSEGV, "SEGV"},
    {SIGBUS, "BUS"},
    {SIGILL, "ILL"},
    {SIGFPE, "FPE"},
    {SIGABRT, "ABRT"},
    {SIGTRAP, "TRAP"},
});

struct State {
  char **argv = nullptr; ///< Null if nothing is to run again.
  std::vector<char *> environment;
  std::string pathSetting;
  std::string advice;
  std::string optionFlags;
  posix_spawn_file_actions_t silence;
  posix_spawnattr_t unblocked;
  bool printsStack = false;

  std::array<char, 64> pass{};
  std::array<char, 128> positionSetting{};
  std::atomic_flag isCrashing;
  std::array<char, 1 << 16> stack; ///< For the handler, if the thread's own has overflowed.
} state;

void say(std::initializer_list<StringRef> parts) {
  for (StringRef part : parts)
    if (write(STDERR_FILENO, part.data(), part.size()) < 0)
      return;
}

template <size_t Size>
void store(std::array<char, Size> &buffer, const llvm::Twine &text) {
  buffer.fill(0);
  text.str().copy(buffer.data(), Size - 1);
}

const char *getAddress(void *context) {
  const mcontext_t &machine = static_cast<ucontext_t *>(context)->uc_mcontext;
#if defined(__x86_64__)
  return reinterpret_cast<const char *>(machine.gregs[REG_RIP]);
#elif defined(__aarch64__)
  return reinterpret_cast<const char *>(machine.pc);
#else
  return nullptr;
#endif
}

/// The offset in our library tells one crash from another, and `addr2line` takes it.
void sayAddress(const char *address) {
  Dl_info own{};
  Dl_info found{};
  if (!dladdr(reinterpret_cast<void *>(&sayAddress), &own) || !dladdr(address, &found))
    return;
  if (StringRef(found.dli_fname).starts_with("/proc/"))
    return say({" in generated code"});
  if (found.dli_fbase != own.dli_fbase)
    return;
  std::array<char, 16> digits{};
  char *end =
      std::to_chars(digits.begin(), digits.end(), address - static_cast<char *>(own.dli_fbase), 16)
          .ptr;
  say({" at libtencast.so+0x", {digits.data(), size_t(end - digits.data())}});
}

void handleSignal(int number, siginfo_t *, void *context) {
  while (state.isCrashing.test_and_set()) // Another thread will end the process.
    pause();
  say({isatty(STDERR_FILENO) ? "\r\033[K" : "", signalReport,
       std::ranges::find(signals, number, &decltype(signals)::value_type::first)->second});
  sayAddress(getAddress(context));
  if (getCrashSite().empty())
    say({", outside any pass\n"});
  else
    say({", in the pass '", getCrashSite(), "'\n"});
  leaveReproducer();
  if (state.printsStack) {
    alarm(stackTraceSeconds);
    llvm::sys::PrintStackTrace(llvm::errs());
  }
  // It is delivered when the handler returns.
  std::signal(number, SIG_DFL);
  raise(number);
}

std::string makeReproducerPath() {
  llvm::SmallString<128> path;
  fs::createUniquePath("tencast-%%%%%%%%%%%%%%%%.mlir", path, /*MakeAbsolute=*/true);
  return std::string(path);
}

} // namespace

void handleCrashes(char **argv, StringRef wantedPath, StringRef optionFlags, bool printsStack) {
  std::string path = wantedPath.empty() ? makeReproducerPath() : wantedPath.str();
  state.argv = argv;
  state.printsStack = printsStack;
  state.optionFlags = optionFlags;
  state.pathSetting = pathVariable + ("=" + path);
  state.advice = "note: a reproducer is in " + path + "; replay it with\n  " +
                 quoteForShell(getToolPath("tencast-opt")) + " --run-reproducer " +
                 quoteForShell(path) + "\n";
  state.environment = {state.pathSetting.data(), state.positionSetting.data()};
  for (char **setting = environ; *setting; ++setting)
    state.environment.push_back(*setting);
  state.environment.push_back(nullptr);

  posix_spawn_file_actions_init(&state.silence);
  for (int output : {STDOUT_FILENO, STDERR_FILENO})
    posix_spawn_file_actions_addopen(&state.silence, output, "/dev/null", O_WRONLY, 0);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_init(&state.unblocked);
  posix_spawnattr_setsigmask(&state.unblocked, &none);
  posix_spawnattr_setflags(&state.unblocked, POSIX_SPAWN_SETSIGMASK);

  stack_t stack{.ss_sp = state.stack.data(), .ss_size = state.stack.size()};
  sigaltstack(&stack, nullptr);
  struct sigaction action{};
  action.sa_sigaction = handleSignal;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  // A fault in the handler then ends the process.
  for (auto [number, name] : signals)
    sigaddset(&action.sa_mask, number);
  for (auto [number, name] : signals)
    sigaction(number, &action, nullptr);
}

void stopReproducing() { state.argv = nullptr; }

void setCrashSite(StringRef pass, StringRef position) {
  store(state.pass, pass);
  store(state.positionSetting, position.empty() ? "" : positionVariable + ("=" + position.str()));
}

StringRef getCrashSite() { return state.pass.data(); }

void leaveReproducer() {
  if (!state.argv)
    return;
  pid_t child = 0;
  int status = -1;
  lseek(STDIN_FILENO, 0, SEEK_SET);
  if (state.positionSetting[0] && posix_spawn(&child, ownProgram, &state.silence, &state.unblocked,
                                              state.argv, state.environment.data()) == 0)
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
    }
  if (WIFEXITED(status) && WEXITSTATUS(status) == rerunSucceeded)
    return say({state.advice});
  say({"note: ", state.positionSetting[0] ? "no reproducer could be written; " : "",
       "`tencast reduce MODEL --crash -o small.onnx", state.optionFlags,
       "` shrinks a model that fails so\n"});
}

std::optional<Rerun> getRerun() {
  const char *position = std::getenv(positionVariable);
  const char *path = std::getenv(pathVariable);
  return position && path ? std::optional(Rerun{position, path}) : std::nullopt;
}

std::string getToolPath(StringRef name) {
  return joinPath(llvm::sys::path::parent_path(fs::getMainExecutable("", nullptr)), name);
}

} // namespace tencast::debug
