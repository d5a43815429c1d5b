// Calling a loaded bundle: its memory for each size, and its statuses as errors.
#pragma once

#include "bundle/Bundle.h"
#include "session/LruCache.h"
#include "session/MemoryPlan.h"
#include "session/OutputMemory.h"
#include "support/HostTensor.h"

namespace tencast::session {

/// The failure of a run whose sizes are not as the code assumes.
class BrokenSizeAssumption : public llvm::ErrorInfo<BrokenSizeAssumption, llvm::StringError> {
public:
  BrokenSizeAssumption(const llvm::Twine &message, std::optional<Expr> condition)
      : ErrorInfo(message, llvm::inconvertibleErrorCode()), condition(std::move(condition)) {}
  static inline char ID = 0; // NOLINT(readability-identifier-naming): LLVM looks for this name.

  std::optional<Expr> condition; ///< What is negative, if it was checked on entry.
};

/// Thread-safe.
class Executable {
public:
  explicit Executable(bundle::Loaded loaded)
      : loaded(std::move(loaded)), pastNeeds(this->loaded.getEntry().computedDims.size()) {}

  const Signature &getSignature() const { return loaded.getEntry().signature; }
  bool computesSizes() const {
    return llvm::any_of(loaded.getEntry().checks,
                        [](const bundle::Check &check) { return !check.dim.empty(); });
  }

  /// The dimensions must be within their ranges. When a computed size outgrows the plan, the run
  /// starts again on a larger one.
  Expected<std::vector<HostTensor>> run(const Binding &binding, uint64_t seed,
                                        const ThreadPool &threads);

private:
  struct Workspace {
    std::shared_ptr<const MemoryPlan> plan;
    Pages arena;
  };
  struct CallResult {
    int32_t status = TENCAST_OK;
    const bundle::Check *failedCheck = nullptr;
    int64_t neededSize = 0;
    std::vector<HostTensor> outputs;
  };

  Expected<Workspace> takeWorkspace(const Dims &dims, const Dims &needs);
  Expected<CallResult> call(const Workspace &workspace, const Binding &binding, uint64_t seed,
                            const ThreadPool &threads) const;
  /// The computed size that the run outgrew, if it can be given more room.
  std::optional<size_t> findOutgrown(const CallResult &result) const;
  Error describeFailure(const CallResult &result, const Dims &dims) const;

  bundle::Loaded loaded;
  std::shared_ptr<OutputMemory> outputMemory = OutputMemory::get();
  LruCache<const MemoryPlan, 64> plans; ///< Each is a few kilobytes.
  std::vector<Pages> idleArenas;        ///< Activations: as many as there have been calls at once.
  Dims pastNeeds;                       ///< The room for each computed size that has served so far.
};

} // namespace tencast::session
