// Running work that may crash or hang in a child process.
#pragma once

#include "support/HostTensor.h"

#include <string>
#include <vector>

namespace tencast::debug {

struct ChildOutput {
  std::string text;
  std::vector<HostTensor> tensors;
};

struct ChildResult {
  enum Kind : uint8_t { Success, BadInput, InternalError, Crash, Timeout };

  Kind kind = Success;
  ChildOutput output; ///< After an error or a crash, the text is the message.
  std::string pass;   ///< The pass that crashed or had an internal error, if any.

  /// The message without names and sizes, so that one fault has one signature in different models.
  /// Empty unless it is a crash, an internal error or a timeout.
  std::string getFailureSignature() const;
};

/// Runs `work` in a fork of this process. Whatever it starts is killed with it. Fails only if no
/// process can be made, or after an interruption.
Expected<ChildResult> runInChild(llvm::function_ref<Expected<ChildOutput>()> work, double seconds);
/// Ends such a child from anywhere in its work.
[[noreturn]] void finishChild(const ChildOutput &output);
/// A program's exit status is that of the child: anything but 0 is `BadInput`.
Expected<ChildResult> runProgram(llvm::ArrayRef<std::string> arguments, double seconds);

/// Makes SIGINT, SIGTERM and SIGHUP end the current child with an error, and not this process.
void interruptOnSignals();

/// A count that children set and their parent reads, however they end.
class SharedCount {
public:
  SharedCount();
  SharedCount(const SharedCount &) = delete;
  ~SharedCount();

  int64_t &operator*() const { return *count; }

private:
  int64_t *count;
};

} // namespace tencast::debug
