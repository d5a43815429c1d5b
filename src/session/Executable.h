// One compiled entry point on a device. It finds the memory for each call, and turns a failed
// call's status into an error.
#pragma once

#include "backends/Device.h"
#include "bundle/Bundle.h"
#include "session/Activations.h"
#include "session/KeptState.h"
#include "session/OutputMemory.h"
#include "session/Staging.h"
#include "support/Callbacks.h"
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

/// What a call brings beside its feeds.
struct Request {
  uint64_t seed = 0;
  /// Takes those of the outputs. Without it, every output is dense.
  OutputStrides *strides = nullptr;
  /// With one, feeds may be on the device, as that queue finds them, and all outputs stay there.
  DeviceQueue *queue = nullptr;
  /// Whether the device may repeat an earlier call's launches, which no hook would see.
  bool mayReplay = false;
  /// If not null, the feeds and the outputs of the bundle's windows are rings with these starts.
  int64_t *windowStarts = nullptr;
  /// Empty, or what `chooseDestinations` gave. There are then no `strides`.
  llvm::ArrayRef<const Feed *> destinations;
  /// Null if the caller has none.
  const Callbacks *callbacks = nullptr;
  /// Only code that runs on the host's CPU heeds it.
  bool flushesDenormals = false;
  /// If not null, the arrays are there. The call then has no feeds, and gives no outputs.
  const Addresses *addresses = nullptr;
};

/// Thread-safe.
class Executable {
public:
  /// Moves the weights to `device`. `borrowedWeights` are for code that was compiled to share them.
  static Expected<std::shared_ptr<Executable>> create(Device &device, bundle::Loaded loaded,
                                                      DeviceBuffer borrowedWeights = {});
  /// Another entry of the same library, with the same weights.
  Expected<std::shared_ptr<Executable>> openEntry(size_t index) const;

  Device &getDevice() const { return device; }
  const bundle::SymbolTable &getSymbols() const { return loaded.symbols; }
  const bundle::Entry &getEntry() const { return loaded.getEntry(); }
  /// Without the dimensions that no caller gives.
  const Signature &getSignature() const { return signature; }
  const DeviceBuffer &getWeights() const { return weights; }
  /// Whether some size depends on the values of tensors.
  bool computesSizes() const {
    return llvm::any_of(loaded.getEntry().checks,
                        [](const bundle::Check &check) { return !check.dim.empty(); });
  }

  /// Whether a request may have `addresses`.
  bool takesAddresses() const { return hasPlainArrays; }
  /// The bytes of activations that a call starts with, if no dimension is free.
  Expected<int64_t> getActivationsSize();

  /// The dimensions must be within their ranges.
  Expected<std::vector<HostTensor>> run(const Binding &binding, const ThreadPool &threads,
                                        const Request &request);

private:
  /// What one call has to itself.
  struct Workspace {
    std::unique_ptr<DeviceProgram> program;
    DeviceBuffer activations;
    std::unique_ptr<StagingBuffers> staging; ///< Null if the device shares the host's memory.
  };
  struct CallResult {
    int32_t status = TENCAST_OK;
    const bundle::Check *failedCheck = nullptr;
    int64_t neededSize = 0;
    std::vector<HostTensor> outputs;
  };

  Executable(Device &device, bundle::Loaded loaded, DeviceBuffer weights,
             DeviceBuffer borrowedWeights);

  /// Copies the feeds that have strides, unless they are state, and runs on the copies.
  Expected<std::vector<HostTensor>> runOnCopies(Binding binding, const ThreadPool &threads,
                                                const Request &request);
  bool needsCopy(const Placeholder &input, const Feed &feed) const {
    return !feed.strides.empty() && !pool && !keptState.holdsSlot(input.slot);
  }
  /// Whether an input and an output share the slot.
  bool isStateSlot(int64_t slot) const {
    return keptState.holdsSlot(slot) || loaded.symbols.placeholders[slot].isState;
  }
  /// `staging` is null if the device shares the host's memory, here and below.
  Expected<HostTensor> allocateOutput(ElementType type, llvm::ArrayRef<int64_t> shape,
                                      const Staging *staging);
  /// Gives the inputs and the outputs their addresses, but for state and computed shapes.
  Error placeArrays(const Binding &binding, const MemoryPlan &plan, const Request &request,
                    Staging *staging, llvm::MutableArrayRef<HostTensor> outputs,
                    llvm::MutableArrayRef<void *> placeholders);
  void placeAddresses(const Addresses &addresses, llvm::MutableArrayRef<void *> placeholders) const;
  Expected<HostTensor> takeComputedOutput(Activations &activations, size_t index,
                                          llvm::ArrayRef<int64_t> shape, const Request &request,
                                          Staging *staging);
  CallIdentity identify(const tencast_call &call, const Dims &dims, const MemoryPlan &plan,
                        size_t slotCount) const;
  Expected<CallResult> call(Activations &activations, Workspace &workspace, const Binding &binding,
                            const ThreadPool &threads, const Request &request);
  /// The computed size that the call outgrew, if it can be given more room.
  std::optional<size_t> findOutgrown(const CallResult &result) const;
  Error describeFailure(const CallResult &result, const Dims &dims) const;

  Device &device;
  std::shared_ptr<DevicePool> pool; ///< Null if the device shares the host's memory.
  bundle::Loaded loaded; ///< Keeps the code loaded. Its constants have moved into `weights`.
  DeviceBuffer weights;
  DeviceBuffer borrowedWeights;
  std::shared_ptr<OutputMemory> outputMemory = OutputMemory::get();
  MemoryPlanner planner;
  KeptState keptState;
  Signature signature;
  bool defersChecks; ///< Whether the device is to record the checks of the data.
  /// Whether the kernels take every input and output as a dense array of a fixed shape on the host.
  bool hasPlainArrays = false;
  std::vector<Workspace> idleWorkspaces; ///< As many as there have been calls at once.
  Dims pastNeeds;       ///< The room that each computed size had in the last call that succeeded.
  Dims pastOutputBytes; ///< As in `Needs`, after that call.
};

} // namespace tencast::session
