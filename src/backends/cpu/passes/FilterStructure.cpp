// Reads a filter's weights, one output channel at a time.
#include "backends/cpu/passes/FilterStructure.h"

#include "interpreter/ConstantFloats.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace tencast::cpu {
namespace {

/// Weights that are whole multiples of this share of the largest can give exact sums. Trained ones
/// are finer, even in bfloat16.
constexpr double exactGrid = 0x1p-10;
/// Below this, no transformed product overflows unless the ceiling does.
constexpr double maxWeight = 0x1p40;
/// Beyond this `meanOverLeast`, most squares fail the test. Normally distributed taps give 6.
constexpr double maxMeanOverLeast = 64;
/// The same for the `coherence`.
constexpr double maxCoherence = 12;

/// The sums, over some 3x3 kernels, of all magnitudes and of each kernel's least.
struct TapSums {
  double all = 0;
  double least = 0;

  bool hasDeadTaps() const { return least == 0 && all > 0; }
};

/// Whether the magnitudes are those of a count, an average or a stencil: a few levels of one unit.
bool isExact(ArrayRef<double> taps, double largest) {
  if (largest == 0)
    return false;
  double unit = std::min(std::ldexp(exactGrid, std::ilogb(largest)), 1.0);
  return llvm::all_of(taps, [&](double tap) { return tap == 0 || std::abs(tap) == largest; }) ||
         llvm::all_of(taps, [&](double tap) { return tap / unit == std::floor(tap / unit); });
}

/// Whether most kernels repeat others, but for their signs. Equal products round the same way each
/// time, so their sums drift, and the output transform magnifies that.
bool repeatsKernels(ArrayRef<double> taps) {
  std::vector<std::array<double, 9>> kernels;
  while (!taps.empty()) {
    std::array<double, 9> sizes{};
    for (double &size : sizes)
      size = std::abs(taps.consume_front());
    if (std::ranges::max(sizes) > 0)
      kernels.push_back(sizes);
  }
  llvm::sort(kernels);
  return 2 * (llvm::unique(kernels) - kernels.begin()) < std::ssize(kernels);
}

/// `taps` holds one kernel after another. The partial sums count, since they round too.
double measureCoherence(ArrayRef<double> taps) {
  std::array<double, 9> sums{};
  double squares = 0;
  double farthest = 0;
  while (!taps.empty()) {
    double distance = 0;
    for (double &sum : sums) {
      double tap = taps.consume_front();
      sum += tap;
      squares += tap * tap;
      distance += sum * sum;
    }
    farthest = std::max(farthest, distance);
  }
  return squares > 0 ? std::sqrt(farthest / squares) : 0;
}

} // namespace

FilterStructure findFilterStructure(Value filter) {
  std::optional<interpreter::ConstantFloats> weights = interpreter::ConstantFloats::read(filter);
  if (!weights)
    return {"its weights cannot be read while compiling"};
  std::vector<TapSums> byInput(weights->getShape()[2]);
  std::vector<ChannelTaps> channels(weights->getShape()[3]);
  std::vector<double> taps(9 * byInput.size());
  for (auto [output, channel] : llvm::enumerate(channels)) {
    TapSums own;
    for (auto [input, shared] : llvm::enumerate(byInput)) {
      TapSums kernel{0, HUGE_VAL};
      double largest = channel.largest;
      for (int64_t tap = 0; tap < 9; ++tap) {
        double weight = weights->get({tap / 3, tap % 3, int64_t(input), int64_t(output)});
        double size = std::abs(weight);
        kernel = {kernel.all + size, std::min(kernel.least, size)};
        largest = std::max(largest, size);
        taps[input * 9 + tap] = weight;
      }
      channel.largest = largest;
      for (TapSums *sums : {&own, &shared})
        *sums = {sums->all + kernel.all, sums->least + kernel.least};
    }
    if (std::isnan(own.all) || channel.largest > maxWeight)
      return {"a weight is huge, or no number"};
    if (own.hasDeadTaps())
      return {"an output channel has dead taps, as in a masked convolution"};
    if (isExact(taps, channel.largest))
      return {"an output channel's weights can give exact sums"};
    if (repeatsKernels(taps))
      return {"an output channel repeats its kernels"};
    if (own.all > 0)
      channel.meanOverLeast = own.all / 9 / own.least;
    channel.coherence = measureCoherence(taps);
  }
  if (llvm::any_of(byInput, std::mem_fn(&TapSums::hasDeadTaps)))
    return {"an input channel has dead taps, as in a masked convolution"};
  auto isUneven = [](ChannelTaps channel) { return channel.meanOverLeast > maxMeanOverLeast; };
  if (llvm::count_if(channels, isUneven) > std::ssize(channels) / 4)
    return {"its taps differ so much in size that most squares would be convolved directly anyway"};
  auto isCoherent = [](ChannelTaps channel) { return channel.coherence > maxCoherence; };
  if (llvm::count_if(channels, isCoherent) > std::ssize(channels) / 4)
    return {"its kernels are so alike that most squares would be convolved directly anyway"};
  return {.channels = std::move(channels)};
}

} // namespace tencast::cpu
