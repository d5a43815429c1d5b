// What a command does when a signal or an internal error ends it. Only the commands use this, never
// the library.
//
// A process that has crashed cannot be trusted to print its IR, and a copy before every pass would
// slow every compilation. So the command runs itself again, and that run stops just before the pass
// that failed, and writes the reproducer.
#pragma once

#include "llvm/ADT/StringRef.h"

#include <optional>
#include <string>

namespace tencast::debug {

/// How the report of a signal starts.
constexpr llvm::StringLiteral signalReport = "error: internal error: SIG";

/// `argv` must stay valid. The reproducer goes to `path`, or if that is empty, to a new file.
/// Where there is none, the advice is a command, which ends with `optionFlags`.
void handleCrashes(char **argv, llvm::StringRef path, llvm::StringRef optionFlags,
                   bool printsStack);
/// From now on a crash is reported, but nothing runs again.
void stopReproducing();

/// What is running: the name of a pass, and the position that a second run is to stop at.
void setCrashSite(llvm::StringRef pass, llvm::StringRef position);
llvm::StringRef getCrashSite();

/// Runs the command again, and tells the user of the reproducer. Safe in a signal handler.
void leaveReproducer();

/// The exit status of a second run that wrote its file. No command has it otherwise.
constexpr int rerunSucceeded = 42;

struct Rerun {
  std::string position;
  std::string path;
};
/// Absent unless this process is such a second run.
std::optional<Rerun> getRerun();

/// The path of one of our commands, which lie side by side.
std::string getToolPath(llvm::StringRef name);

} // namespace tencast::debug
