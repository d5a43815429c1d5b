// Finds all roots of `1 + sum(weight[k] / (pole[k] - x)) = 0` in each block of a level at once.
// They are the eigenvalues of `diag(pole) + z z^T`, where the weights are the squares of z.
#pragma once

#include "import/linalg/Diagonalization.h"
#include "import/linalg/MergeLevel.h"

namespace tencast::linalg {

/// A pole is `value + nudge`, or for singular values the square of that. The nudges are below the
/// rounding error of the largest value, and ascend strictly with the values. The sum is never
/// rounded, so the poles of a block differ even where its values are equal. That takes the place of
/// LAPACK's deflation by rotations, which goes through the poles one by one.
struct Pole {
  Scalar value;
  Scalar nudge;
};

/// `lhs - rhs`, with a small relative error however close they are.
Scalar subtractPoles(Spectrum spectrum, const Pole &lhs, const Pole &rhs);

/// A list of them, in no order.
struct Poles {
  Tensor values;
  Tensor nudges;

  Pole read(Point &at) const { return {at.read(values), at.read(nudges)}; }
  Pole own(const PlacePair &pair) const { return {pair.own(values), pair.own(nudges)}; }
  Pole other(const PlacePair &pair) const { return {pair.other(values), pair.other(nudges)}; }
};

/// A root has the place of the pole below it, and is `origin + shift`, where the origin is the
/// nearer of the poles beside it. A pole of weight zero is *deflated*: it is its own root.
struct SecularRoots {
  Spectrum spectrum;
  Poles poles;
  Poles origins;
  Tensor shifts;

  /// The other place's pole minus the own root, with a small relative error.
  Scalar getDistance(const PlacePair &pair) const {
    return subtractPoles(spectrum, poles.other(pair), origins.own(pair)) - pair.own(shifts);
  }
};

/// A root that does not converge gets a shift of NaN.
Expected<SecularRoots> solveSecularEquation(const MergeLevel &level, Spectrum spectrum,
                                            const Poles &poles, const Tensor &weights);

/// The weights of which the rounded roots are the exact ones. Vectors made from these are
/// orthogonal, as Gu and Eisenstat showed.
Tensor recomputeWeights(const MergeLevel &level, const SecularRoots &roots);

} // namespace tencast::linalg
