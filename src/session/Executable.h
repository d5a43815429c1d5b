// Calling a loaded bundle: its memory for each size, and its statuses as errors.
#pragma once

#include "bundle/Bundle.h"
#include "session/LruCache.h"
#include "session/OutputMemory.h"
#include "session/Sizing.h"
#include "support/HostTensor.h"

namespace tencast::session {

/// The failure of a run whose sizes are not as the code assumes.
class UnfitSizes : public llvm::ErrorInfo<UnfitSizes, llvm::StringError> {
public:
  UnfitSizes(const llvm::Twine &message, std::optional<Expr> condition)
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
  struct Memory {
    std::shared_ptr<const Sizing> sizing;
    Pages arena;
  };
  struct Outcome {
    int32_t status = TENCAST_OK;
    const bundle::Check *failedCheck = nullptr;
    int64_t neededSize = 0;
    std::vector<HostTensor> outputs;
  };

  Expected<Memory> takeMemory(const Dims &dims, const Dims &needs);
  Expected<Outcome> call(const Memory &memory, const Binding &binding, uint64_t seed,
                         const ThreadPool &threads) const;
  /// The computed size that the run outgrew, if it can be given more room.
  std::optional<size_t> findOutgrown(const Outcome &outcome) const;
  Error describeFailure(const Outcome &outcome, const Dims &dims) const;

  bundle::Loaded loaded;
  std::shared_ptr<OutputMemory> outputMemory = OutputMemory::get();
  LruCache<const Sizing, 64> sizings; ///< Each is a few kilobytes.
  std::vector<Pages> idleArenas;      ///< Activations: as many as there have been calls at once.
  Dims pastNeeds;                     ///< The room for each computed size that has served so far.
};

} // namespace tencast::session
