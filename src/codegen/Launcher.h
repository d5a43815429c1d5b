// How an entry point's steps, which run on the host, reach a back end's kernels and memory.
#pragma once

#include "codegen/Call.h"
#include "program/Program.h"

#include "llvm/ADT/SetVector.h"

namespace tencast::codegen {

/// A loop that becomes one function of the host's, so that its kernels can be inlined.
struct SmallLoop {
  /// The ops that give memory to the buffers that the loop uses.
  llvm::SetVector<Operation *> roots;
  /// Those that lie on the stack while the loop runs, from where LLVM takes them into registers.
  llvm::SetVector<Operation *> locals;
};

/// Each function emits code. `e` writes a function whose arguments are the `tencast_call` and the
/// array of dimensions.
class Launcher {
public:
  using GetPointer = llvm::function_ref<Value(Value buffer)>;

  /// The value means nothing if there is a failure.
  struct Read {
    Value value;
    Value failure;
  };

  virtual ~Launcher() = default;

  /// Runs all the tasks of a call, and gives a failure. It must pass the call's checkpoint, unless
  /// it is in a small loop, or is brief and in no loop.
  virtual Value launch(CallEmitter &e, program::CallOp call, GetPointer getPointer,
                       bool isInSmallLoop) = 0;
  /// The two do not overlap. Gives a failure.
  virtual Value copy(CallEmitter &e, Value target, Value source, Value bytes) = 0;
  /// Gives the host a buffer's only element, once the calls before it have ended.
  virtual Read readScalar(CallEmitter &e, const Buffer &buffer) = 0;
  /// Of an i64. Gives a failure.
  virtual Value writeScalar(CallEmitter &e, Value value, const Buffer &buffer) = 0;
  /// Gives `failure` if the buffer's only element is false, or has the device report that later.
  virtual Value check(CallEmitter &e, const Buffer &condition, Value failure) {
    Read read = readScalar(e, condition);
    return e.then(read.failure, [&] { return e.select(read.value, e.int32(0), failure); });
  }
  /// In bytes. The entry point refuses an array that lacks it.
  virtual int64_t getPlaceholderAlignment() const { return 1; }
  /// Null for an ordinary loop. Only a back end whose kernels run on the host has any other.
  virtual const SmallLoop *findSmallLoop(program::LoopOp loop) const { return nullptr; }
};

} // namespace tencast::codegen
