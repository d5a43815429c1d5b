// The matrices of Winograd's convolution F(tile, 3), and the test of its outputs.
#pragma once

#include <cstdint>
#include <vector>

namespace tencast::graph {

/// Along one axis, `tile` outputs of a filter `g` of 3 taps on `tile + 2` inputs `d` are
/// `output * ((filter * g) . (input * d))`, where `.` multiplies element by element.
struct WinogradMatrices {
  using Matrix = std::vector<std::vector<double>>;

  /// `tile` is 2 or 4.
  explicit WinogradMatrices(int64_t tile);

  Matrix input;
  Matrix filter;
  Matrix output;
};

/// Winograd's algorithm mixes all the pixels of a square, so an output's rounding error follows the
/// largest of them, and not the magnitudes of its own products. Two points after the transformed
/// ones bound both. They go through the same matrix product as the others:
///
///     point   | of the image, for each channel            | of the filter, for each 3x3 kernel
///     ceiling | the square's largest magnitude, squared   | the largest tap's magnitude, squared
///     floor   | the least sum of magnitudes in any window | the least tap's, times an allowance
///
/// The error follows the root of the ceiling, and each output's own products add up to at least
/// the floor without its allowance. So a square is trusted if `floor^2 - ceiling` is not negative.
/// A NaN, an infinity or a number whose transform could overflow makes that test fail.
struct WinogradPoints {
  /// In the ceiling, a magnitude that is not zero counts as at least this, so that no product of
  /// squares underflows. A tap is measured against the largest of its output channel.
  static constexpr float leastPixel = 0x1p-40F;
  static constexpr float leastTap = 0x1p-20F;

  explicit WinogradPoints(int64_t tile)
      : ceiling((tile + 2) * (tile + 2)), floor(ceiling + 1), count(floor + 1) {}

  int64_t ceiling;
  int64_t floor;
  int64_t count;
};

/// The output channels in a panel of the plain filter: a cache line, and the widest vector.
constexpr int64_t winogradPanelWidth = 16;

} // namespace tencast::graph
