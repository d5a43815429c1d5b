// The peak rates of this machine's CPU.
#pragma once

#include "backends/Device.h"
#include "object/SharedLibrary.h"

#include <map>

namespace tencast::cpu {

class CpuRoofline final : public Roofline {
public:
  /// The loops are compiled for `target`, and run on all of `threads`, which must outlive this.
  static Expected<std::unique_ptr<Roofline>> create(const Target &target,
                                                    const ThreadPool &threads);

  double measurePeak() override;
  Expected<double> measureBandwidth(int64_t workingSet) override;

private:
  using Loop = void (*)(char *data, int64_t count);

  explicit CpuRoofline(const ThreadPool &threads) : threads(&threads) {}

  const ThreadPool *threads;
  std::shared_ptr<object::SharedLibrary> library;
  Loop multiply = nullptr;
  Loop read = nullptr;
  int64_t flopsPerStep = 0;
  int64_t bytesPerStep = 0;
  double peak = 0;
  std::map<int64_t, double> bandwidths; ///< By the size of the working set.
};

} // namespace tencast::cpu
