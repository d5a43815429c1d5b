// What this machine can do, as loops that do nothing else measure it.
#pragma once

#include "object/SharedLibrary.h"
#include "support/Pages.h"
#include "support/ThreadPool.h"
#include "llvm/Target.h"

#include <map>

namespace tencast::debug {

class Roofline {
public:
  /// The loops are compiled for `target`, and run on all of `threads`, which must outlive this.
  static Expected<Roofline> create(const Target &target, const ThreadPool &threads);

  /// Float32 operations a second. The best so far counts, so it pays to ask between other work.
  double measurePeak();
  /// Bytes read a second, when this many are read again and again.
  Expected<double> getBandwidth(int64_t workingSet);

  /// No cache holds this much.
  static constexpr int64_t memoryBytes = int64_t(1) << 28;

private:
  using Loop = void (*)(char *data, int64_t count);

  explicit Roofline(const ThreadPool &threads) : threads(&threads) {}

  const ThreadPool *threads;
  std::shared_ptr<object::SharedLibrary> library;
  Loop multiply = nullptr;
  Loop read = nullptr;
  int64_t flopsPerStep = 0;
  int64_t bytesPerStep = 0;
  double peak = 0;
  std::map<int64_t, double> bandwidths;
};

} // namespace tencast::debug
