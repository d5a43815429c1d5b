// How a tool sees each kernel that a session runs.
#pragma once

#include "driver/Compiler.h"
#include "session/Executable.h"

namespace tencast::session {

/// A session that has one compiles and runs through it, and leaves the cache alone. Thread-safe.
class KernelWatcher {
public:
  virtual ~KernelWatcher() = default;

  /// As `driver::compile`.
  virtual Expected<bundle::Parts> compile(llvm::ArrayRef<driver::EntryPoint> points,
                                          driver::CompileOptions options) = 0;
  /// As `Executable::run`. The code may also be a bundle's, which `compile` has not seen.
  virtual Expected<std::vector<HostTensor>> run(Executable &code, const Binding &binding,
                                                const ThreadPool &threads, Request request) = 0;
};

} // namespace tencast::session
