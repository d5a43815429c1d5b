// Work that may crash or hang, in a process of its own.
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
  std::string pass;   ///< In which an internal error or a crash came, if in any.

  /// What stays the same of a failure when the model around it changes: no names, and no sizes.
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
