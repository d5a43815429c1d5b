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

  virtual ~Launcher() = default;

  /// Runs all the tasks of a call, and gives a failure. Unless it is in a small loop, it must pass
  /// the call's checkpoint.
  virtual Value launch(CallEmitter &e, program::CallOp call, GetPointer getPointer,
                       bool isInSmallLoop) = 0;
  /// The two do not overlap.
  virtual void copy(CallEmitter &e, Value target, Value source, Value bytes) = 0;
  /// Gives the host a buffer's only element, once the calls before it have ended.
  virtual Value readScalar(CallEmitter &e, const Buffer &buffer) = 0;
  virtual void writeScalar(CallEmitter &e, Value value, const Buffer &buffer) = 0;
  /// Null for an ordinary loop. Only a back end whose kernels run on the host has any other.
  virtual const SmallLoop *findSmallLoop(program::LoopOp loop) const = 0;
};

} // namespace tencast::codegen
