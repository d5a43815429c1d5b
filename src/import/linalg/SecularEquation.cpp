// Gragg's iteration, which converges from any start between two poles, and in the end cubically.
#include "import/linalg/SecularEquation.h"

namespace tencast::linalg {
namespace {

/// A level takes about five on a random matrix, and 15 on a clustered one.
constexpr int64_t maxSecularSteps = 64;

/// The equation at a root's estimate, mirrored if the root is below its origin, so that the shift
/// is positive. All three are relative to the sum of the terms' magnitudes.
struct SecularSample {
  Scalar residual;
  Scalar slope; ///< The first derivative, times the shift.
  Scalar bend;  ///< Half the second, times the square of the shift.

  /// Fits `c - near / x + far / (gap - x)` to the sample. Gives its root, in units of the shift.
  /// `share` is the shift over the gap, which is at most a half.
  Scalar findFactor(const Scalar &share) const {
    double epsilon = getEpsilon(share.getType());
    // The two poles' parts of the slope. That of the near one is positive, but for rounding.
    Scalar near = share * slope - (1 - share) * bend;
    near = max(near, share * slope * epsilon + epsilon * epsilon * epsilon);
    Scalar far = max(slope - near, 0);
    Scalar ratio = share / (1 - share);
    Scalar rest = residual + near;
    // The factor is the positive root of a y^2 + b y - c.
    Scalar a = far - rest * ratio;
    Scalar b = rest * (1 + ratio) + near * ratio - far;
    Scalar c = near * (1 + ratio);
    Scalar root = sqrt(max(b * b + 4 * a * c, 0));
    Scalar factor = select(b > 0, 2 * c, root - b) / select(b > 0, b + root, 2 * a);
    // Rounding can leave the model with no root, if the estimate is too low.
    return select(factor > 0, factor, 2);
  }
};

class SecularSolver {
public:
  SecularSolver(const MergeLevel &level, Spectrum spectrum, const Poles &poles,
                const Tensor &weights)
      : level(level), e(level.e), weights(weights), roots{spectrum, poles, poles} {}

  Expected<SecularRoots> solve() {
    chooseOrigins();
    Tensor areBusy = e.unary(weights, [](const Scalar &x) { return (x > 0).to(x.getType()); });
    TENCAST_TRY(Tensors last,
                e.loop(maxSecularSteps, isAnyPositive(e, areBusy), {roots.shifts, areBusy},
                       [&](const Expr &step, ArrayRef<Tensor> old) {
                         return improve(step, old[0], old[1]);
                       }));
    roots.shifts = e.binary(last[0], last[1], [](const Scalar &shift, const Scalar &isBusy) {
      return select(isBusy > 0, std::nan(""), shift);
    });
    return roots;
  }

private:
  /// One over the distance, or zero for a deflated pole, whose distance may be zero.
  Scalar invertDistance(const SecularRoots &estimates, const PlacePair &pair) const {
    return select(pair.other(weights) > 0, 1 / estimates.getDistance(pair), 0);
  }

  /// Each root starts halfway to the next pole, where the sign of the sum tells which is nearer.
  /// The greatest has none, and starts at its upper bound.
  void chooseOrigins() {
    const Poles &poles = roots.poles;
    auto findAbove = [&](const PlacePair &pair) -> MergeLevel::Terms {
      Pole other = poles.other(pair);
      Scalar isAbove = (pair.other(weights) > 0) & (other.nudge > pair.own(poles.nudges));
      return {select(isAbove, other.value, infinity), select(isAbove, other.nudge, infinity),
              pair.other(weights)};
    };
    Tensors above = level.reducePairs({Reduction::Min, Reduction::Min, Reduction::Sum}, findAbove);
    Poles next{above[0], above[1]};
    gaps = level.mapPlaces(
        [&](Point &at) { return subtractPoles(roots.spectrum, next.read(at), poles.read(at)); });
    roots.shifts = bounds = level.mapPlaces([&](Point &at) {
      Scalar bound = select(at.read(gaps) < infinity, at.read(gaps) * 0.5, at.read(above[2]));
      return select(at.read(weights) > 0, bound, 0);
    });
    Tensor sums = level.reducePairs(Reduction::Sum, [&](const PlacePair &pair) {
      return MergeLevel::Terms{pair.other(weights) * invertDistance(roots, pair)};
    })[0];
    auto choose = [&](const Tensor &lower, const Tensor &upper) {
      return level.mapPlaces([&](Point &at) {
        Scalar isInside = (at.read(weights) > 0) & (at.read(gaps) < infinity);
        return select(isInside & (at.read(sums) < -1), at.read(upper), at.read(lower));
      });
    };
    roots.origins = {choose(poles.values, next.values), choose(poles.nudges, next.nudges)};
    roots.shifts = choose(bounds, e.unary(bounds, std::negate()));
  }

  /// A root that is done stays as it is, so that it does not depend on how long the others take.
  Expected<Iteration> improve(const Expr &step, const Tensor &shifts, const Tensor &areBusy) {
    SecularRoots estimates = roots;
    estimates.shifts = shifts;
    Tensors sums = level.reducePairs(SmallVector<Reduction>(4, Reduction::Sum),
                                     [&](const PlacePair &pair) -> MergeLevel::Terms {
                                       Scalar inverse = invertDistance(estimates, pair);
                                       Scalar term = pair.other(weights) * inverse;
                                       Scalar ratio = pair.own(shifts) * inverse;
                                       return {abs(term), term, term * ratio, term * ratio * ratio};
                                     });
    auto sample = [&](Point &at) -> SecularSample {
      Scalar unit = 1 / (1 + at.read(sums[0]));
      unit = select(at.read(shifts) < 0, -unit, unit);
      return {(1 + at.read(sums[1])) * unit, at.read(sums[2]) * unit, at.read(sums[3]) * unit};
    };
    Tensor factors = level.mapPlaces(
        [&](Point &at) { return sample(at).findFactor(abs(at.read(shifts)) / at.read(gaps)); });
    Tensor nextShifts = level.mapPlaces([&](Point &at) {
      Scalar shift = at.read(shifts);
      Scalar size = min(abs(shift) * at.read(factors), at.read(bounds));
      return select(at.read(areBusy) > 0, select(shift < 0, -size, size), shift);
    });
    // No pole is nearer than the origin, so a step leaves a residual of its own cube at most.
    Tensor stayBusy = level.mapPlaces([&](Point &at) {
      double epsilon = getEpsilon(weights.type);
      Scalar wasFar = abs(at.read(factors) - 1) > std::cbrt(epsilon) / 4;
      // A root may wander within the sum's rounding error, so at last that error's bound will do.
      Scalar roundings = select(at.within(step + 1 - maxSecularSteps),
                                at.index(2 * level.half + 8, weights.type), 2);
      Scalar isOff = abs(sample(at).residual) > roundings * epsilon;
      return select(wasFar & isOff, at.read(areBusy), 0);
    });
    return Iteration{{nextShifts, stayBusy}, {}, isAnyPositive(e, stayBusy)};
  }

  const MergeLevel &level;
  TensorBuilder &e;
  Tensor weights;
  SecularRoots roots;
  Tensor gaps;   ///< To the next pole that is not deflated, or infinite.
  Tensor bounds; ///< On the magnitudes of the shifts.
};

} // namespace

Scalar subtractPoles(Spectrum spectrum, const Pole &lhs, const Pole &rhs) {
  Scalar difference = (lhs.value - rhs.value) + (lhs.nudge - rhs.nudge);
  if (spectrum == Spectrum::Eigenvalues)
    return difference;
  return difference * ((lhs.value + lhs.nudge) + (rhs.value + rhs.nudge));
}

Expected<SecularRoots> solveSecularEquation(const MergeLevel &level, Spectrum spectrum,
                                            const Poles &poles, const Tensor &weights) {
  return SecularSolver(level, spectrum, poles, weights).solve();
}

/// Roots and poles interlace, so no product of some of these ratios can overflow.
Tensor recomputeWeights(const MergeLevel &level, const SecularRoots &roots) {
  Tensor products = level.reducePairs(Reduction::Product, [&](const PlacePair &pair) {
    Pole pole = roots.poles.own(pair);
    Scalar shift = pair.other(roots.shifts);
    Scalar toRoot = subtractPoles(roots.spectrum, roots.origins.other(pair), pole) + shift;
    Scalar toPole = subtractPoles(roots.spectrum, roots.poles.other(pair), pole);
    return MergeLevel::Terms{select(shift == 0, 1, toRoot / select(toPole == 0, 1, toPole))};
  })[0];
  return level.e.binary(products, roots.shifts, [](const Scalar &product, const Scalar &shift) {
    return select(shift == 0, 0, product);
  });
}

} // namespace tencast::linalg
