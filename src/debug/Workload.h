// A model with its compiler options and its inputs: what `check`, `bisect`, `profile` and
// `calibrate` compile and run.
#pragma once

#include "backends/Backends.h"
#include "driver/Compiler.h"
#include "session/Executable.h"
#include "support/Npy.h"
#include "support/PortForms.h"

namespace tencast::debug {

using Tensors = std::vector<HostTensor>;

/// The size that a free dimension gets when no input gives it one. A first axis is likely a batch,
/// and gets the least; the others get small primes, which tell them apart.
int64_t makeUpSize(size_t position, bool isFirstAxis, Interval range);

struct Workload {
  /// Makes up the inputs that `given` lacks, and fixes as little of the model as it takes to
  /// compile for them.
  static Expected<Workload> create(const importer::Source &source,
                                   const ImportOptions &importOptions,
                                   const driver::CompileOptions &options,
                                   std::vector<NamedTensor> given);

  /// Gives every output. `observers` come after those of the options.
  Expected<Tensors> run(const driver::Observers &observers) const;
  /// Compiles, and loads the code on its device. `watcher` is as in `CompileOptions`.
  Expected<std::shared_ptr<session::Executable>> load(driver::CompilerContext &context,
                                                      const ThreadPool *watcher) const;
  Expected<Tensors> run(session::Executable &code, const ThreadPool &threads,
                        int64_t *windowStarts = nullptr) const;
  driver::Observers getObservers(const driver::Observers &more) const;

  importer::Source source;
  ImportOptions importOptions;
  driver::CompileOptions options;
  Signature signature;
  Tensors inputs;      ///< In the signature's order.
  bool isGraph = true; ///< Otherwise it is a dump that the interpreter cannot run as a whole.
  /// The free dimensions that no input or option gave a size.
  std::vector<std::string> madeUpDims;
  bool hasCode = false; ///< Whether it is a dump from after `emit-kernels`.
  /// Null for that of the options. Only `load` opens it, so a process can fork before that.
  Device *device = nullptr;
  PortForms forms; ///< Its strings include those that were given.

private:
  /// `create`, for inputs that are all plain tensors.
  static Expected<Workload> settle(const importer::Source &source, ImportOptions importOptions,
                                   const driver::CompileOptions &options,
                                   std::vector<NamedTensor> given);
};

} // namespace tencast::debug
