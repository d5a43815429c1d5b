// One compiled entry point on a device. It finds the memory for each call, and turns a failed
// call's status into an error.
#pragma once

#include "backends/Device.h"
#include "bundle/Bundle.h"
#include "session/LruCache.h"
#include "session/MemoryPlan.h"
#include "session/OutputMemory.h"
#include "support/HostTensor.h"

namespace tencast::session {

/// The error of a call whose sizes break an assumption that the code was compiled with.
class BrokenSizeAssumption : public llvm::ErrorInfo<BrokenSizeAssumption, llvm::StringError> {
public:
  BrokenSizeAssumption(const llvm::Twine &message, std::optional<Expr> condition)
      : ErrorInfo(message, llvm::inconvertibleErrorCode()), condition(std::move(condition)) {}
  static inline char ID = 0; // NOLINT(readability-identifier-naming): LLVM looks for this name.

  /// The expression that was assumed not to be negative, if it was checked on entry.
  std::optional<Expr> condition;
};

/// Thread-safe.
class Executable {
public:
  /// Moves the weights to `device`.
  static Expected<std::shared_ptr<Executable>> create(Device &device, bundle::Loaded loaded);

  const bundle::SymbolTable &getSymbols() const { return loaded.symbols; }
  const Signature &getSignature() const { return loaded.getEntry().signature; }
  /// Whether some size depends on the values of tensors.
  bool computesSizes() const {
    return llvm::any_of(loaded.getEntry().checks,
                        [](const bundle::Check &check) { return !check.dim.empty(); });
  }

  /// Inputs and outputs are in the host's memory. The dimensions must be within their ranges. When
  /// a computed size outgrows the memory plan, the call starts again with a larger plan.
  Expected<std::vector<HostTensor>> run(const Binding &binding, uint64_t seed,
                                        const ThreadPool &threads);

private:
  /// The device's memory for one call.
  struct Workspace {
    DeviceBuffer activations;
    DeviceBuffer staging; ///< Empty if the device shares the host's memory.
  };
  struct CallResult {
    int32_t status = TENCAST_OK;
    const bundle::Check *failedCheck = nullptr;
    int64_t neededSize = 0;
    std::vector<HostTensor> outputs;
  };

  Executable(Device &device, bundle::Loaded loaded, std::unique_ptr<DeviceProgram> program);

  /// Finds the plan for these sizes, and gives `workspace` the memory for its activations.
  Expected<std::shared_ptr<const MemoryPlan>> prepare(const Dims &dims, const Dims &needs,
                                                      Workspace &workspace);
  Expected<CallResult> call(const MemoryPlan &plan, Workspace &workspace, const Binding &binding,
                            uint64_t seed, const ThreadPool &threads) const;
  /// The computed size that the call outgrew, if it can be given more room.
  std::optional<size_t> findOutgrown(const CallResult &result) const;
  Error describeFailure(const CallResult &result, const Dims &dims) const;

  Device &device;
  bundle::Loaded loaded; ///< Keeps the code loaded. Its weights have moved into `program`.
  std::unique_ptr<DeviceProgram> program;
  std::shared_ptr<OutputMemory> outputMemory = OutputMemory::get();
  LruCache<const MemoryPlan, 64> plans;  ///< Each is a few kilobytes.
  std::vector<Workspace> idleWorkspaces; ///< As many as there have been calls at once.
  Dims pastNeeds; ///< The room that each computed size had in the last call that succeeded.
};

} // namespace tencast::session
