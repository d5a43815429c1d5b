// Tridiagonal systems, as three scans: the elimination, the same steps on the right sides, and the
// substitution upwards. For a constant matrix, the first runs once, with the weights. A scan's
// state stays in registers, and its lanes are the right sides or the items of the batch.
#include "import/linalg/Diagonalization.h"
#include "import/linalg/Layout.h"
#include "import/linalg/Solvers.h"

namespace tencast::linalg {
namespace {

/// From this many systems on, vectors make up for transposing the operands.
constexpr int64_t minSystemsInLanes = 4;
/// This many right sides fill the vectors by themselves.
constexpr int64_t minSidesForRows = 8;

using Tuple = SmallVector<Complex, 5>;

/// Row 0 of the results is that of the inputs, and each other what `step` makes of the results'
/// row before it and the inputs' own.
ComplexTensors scanRows(const Layout &layout, ArrayRef<Matrices> inputs,
                        llvm::function_ref<Tuple(const Tuple &, const Tuple &)> step) {
  ElementType type = inputs[0].getType();
  Values parts;
  for (const Matrices &input : inputs)
    for (const Tensor &part : layout.toStored(input).getParts())
      parts.push_back(part.value);
  auto combine = [&](graph::Body &body, ValueRange before, ValueRange own) {
    auto toTuple = [&](ValueRange scalars) {
      Tuple tuple;
      auto next = scalars.begin();
      for (const Matrices &input : inputs) {
        Scalar real(body, *next++, type);
        tuple.push_back(input.isComplex() ? Complex(real, Scalar(body, *next++, type)) : real);
      }
      return tuple;
    };
    Values scalars;
    Tuple results = step(toTuple(before), toTuple(own));
    for (auto [result, input] : llvm::zip_equal(results, inputs)) {
      scalars.push_back(result.real.getValue());
      if (input.isComplex())
        scalars.push_back(result.getImag().getValue());
    }
    return scalars;
  };
  Tensors results;
  for (Value part : layout.getBuilder().getBuilder().scan(parts, layout.getRowAxis(), combine))
    results.push_back({part, type});
  return llvm::map_to_vector<4>(unflatten(results, inputs),
                                [&](const ComplexTensor &stored) { return layout.view(stored); });
}

/// The places in the state of the elimination. It is the row that no pivot has come from yet, and
/// the step that left it. As an input, `Factor` is the element left of the diagonal.
enum Eliminated : uint8_t { Factor, Diagonal, Above, Swaps };

Tuple eliminateBelow(const Tuple &row, const Tuple &next) {
  const Complex &below = next[Factor];
  Scalar size = sumOfAbs(row[Diagonal]);
  Scalar swaps = size < sumOfAbs(below);
  Complex kept = 0;
  Complex swapped = 0;
  if (below.isComplex()) {
    // The quotient is at most about 1, so one scale keeps all its terms in range.
    Scalar scale = select(swaps, sumOfAbs(below), size);
    Complex cleared = select(swaps, row[Diagonal], below) / scale;
    Complex pivot = select(swaps, below, row[Diagonal]) / scale;
    Complex product = cleared * conj(pivot);
    kept = swapped = product / squaredNorm(pivot);
  } else {
    // With both pivots tried at once, no division waits for the comparison.
    kept = below / row[Diagonal];
    swapped = row[Diagonal] / below;
  }
  kept = select(below == 0, 0, kept);
  Complex ifKept = next[Diagonal] - kept * row[Above];
  Complex ifSwapped = row[Above] - swapped * next[Diagonal];
  return {select(swaps, swapped, kept), select(swaps, ifSwapped, ifKept),
          select(swaps, -swapped * next[Above], next[Above]), select(swaps, size.constant(1), 0)};
}

/// The state is the right side of that same row, and the step's factor and whether it swaps.
Tuple eliminateSide(const Tuple &row, const Tuple &next) {
  Complex ifKept = next[0] - next[1] * row[0];
  Complex ifSwapped = row[0] - next[1] * next[0];
  return {select(next[2] == 0, ifKept, ifSwapped), next[1], next[2]};
}

/// `pivot`, moved by `shift` or more if `rest / pivot` would overflow.
Scalar perturb(const Scalar &pivot, const Complex &rest, const Scalar &shift) {
  Scalar needed = max(sumOfAbs(rest), 1) * getLeastNormal(pivot.getType());
  Scalar moved = pivot + max(shift, needed).apply<math::CopySignOp>(pivot);
  return select(abs(pivot) < needed, moved, pivot);
}

/// The element of the next row, if that was swapped with this one, or else `own`.
Complex readPivotRow(Point &at, const Place &p, const Matrices &swaps, const Matrices &next,
                     const Complex &own) {
  Expr last = swaps.getExtent(1) - 1;
  Expr row = minimum(p.row + 1, last);
  Scalar isSwapped = read(at, swaps, {p.item, row, 0}) != 0;
  isSwapped = isSwapped & at.within(last - 1 - p.row);
  return select(isSwapped, read(at, next, {p.item, row, p.column}), own);
}

Diagonals getUpperFactor(const Layout &layout, const Diagonals &a, ArrayRef<Matrices> left) {
  Diagonals u;
  for (size_t offset = 0; offset < u.size(); ++offset)
    u[offset] = layout.map(a[0].getShape(), [&](Point &at, const Place &p) {
      Complex own = offset < 2 ? read(at, left[Diagonal + offset], {p.item, p.row, 0}) : 0;
      Complex element = readPivotRow(at, p, left[Swaps], a[offset], own);
      return select(at.within(a[0].getExtent(1) - 1 - p.row - int64_t(offset)), element, 0);
    });
  return u;
}

/// How far a tiny pivot is moved, as `[batch, 1, 1]`.
Tensor getPerturbation(TensorBuilder &e, const Diagonals &u) {
  Tensor most = findLargest(e, u[0], 1);
  for (const Matrices &diagonal : llvm::drop_begin(u))
    most = e.binary(most, findLargest(e, diagonal, 1),
                    [](const Scalar &lhs, const Scalar &rhs) { return max(lhs, rhs); });
  return e.unary(most, [](const Scalar &size) { return size * getEpsilon(size.getType()); });
}

/// Solves `u x = y`. A `perturbation` may be null.
Matrices substituteUpwards(const Layout &layout, const Diagonals &u, const Matrices &y,
                           const Tensor &perturbation) {
  // From the last row up, after a row of zeros, which stands for the unknowns past the end.
  const Expr &size = y.getExtent(1);
  ComplexTensors inputs{u[0], u[1], u[2], y};
  // Turning each row so that its pivot is real takes the complex division out of the chain.
  if (y.isComplex()) {
    Matrices turns = layout.map(u[0].getShape(), [&](Point &at, const Place &p) {
      return conj(getPhase(read(at, u[0], {p.item, p.row, 0})));
    });
    for (Matrices &x : inputs)
      x = layout.store(layout.map(x.getShape(), [&](Point &at, const Place &p) {
        Complex turn = read(at, turns, {p.item, p.row, 0});
        return turn * read(at, x, {p.item, p.row, p.column});
      }));
    inputs[0].imag = {};
  }
  if (perturbation)
    inputs.emplace_back(perturbation);
  for (Matrices &x : inputs)
    x = layout.map(importer::replace(y.getShape(), 1, size + 1), [&](Point &at, const Place &p) {
      Expr row = minimum(size - p.row, x.getExtent(1) - 1);
      Complex element = read(at, x, {p.item, row, x.getExtent(2) == 1 ? 0 : p.column});
      return select(at.within(p.row - 1), element, 0);
    });
  // The state's places 3 and 2 hold the last two unknowns.
  Matrices unknowns = scanRows(layout, inputs, [&](const Tuple &known, const Tuple &row) {
    Complex rest = row[3] - row[2] * known[2];
    rest = rest - row[1] * known[3];
    Tuple next = row;
    next[3] = rest / (perturbation ? perturb(row[0].real, rest, row[4].real) : row[0].real);
    next[2] = known[3];
    return next;
  })[3];
  return layout.map(y.getShape(), [&](Point &at, const Place &p) {
    return read(at, unknowns, {p.item, size - p.row, p.column});
  });
}

} // namespace

TridiagonalSolution solveTridiagonal(TensorBuilder &e, const Diagonals &a, const Matrices &b,
                                     bool perturbs) {
  if (b.real.getElementCount() == 0)
    return {b, a};
  int64_t systems = b.getExtent(0).getRange().max;
  bool usesLanes = systems >= minSystemsInLanes &&
                   provablyLess(b.getExtent(2), std::min(systems, minSidesForRows));
  Layout layout = usesLanes ? Layout::byItems(e) : Layout::byRows(e);
  auto arrange = [&](const Matrices &x) { return usesLanes ? layout.store(x) : x; };
  Diagonals given{arrange(a[0]), arrange(a[1]), arrange(a[2])};
  ComplexTensors left =
      scanRows(layout, {given[0], given[1], given[2], given[0].real}, eliminateBelow);
  Diagonals u = getUpperFactor(layout, given, left);

  auto repeatForEachSide = [&](const Matrices &x) {
    return layout.map(b.getShape(),
                      [&](Point &at, const Place &p) { return read(at, x, {p.item, p.row, 0}); });
  };
  Matrices sides = arrange(b);
  Matrices rest =
      scanRows(layout, {sides, repeatForEachSide(left[Factor]), repeatForEachSide(left[Swaps])},
               eliminateSide)[0];
  Matrices y = layout.map(b.getShape(), [&](Point &at, const Place &p) {
    return readPivotRow(at, p, left[Swaps], sides, read(at, rest, {p.item, p.row, p.column}));
  });
  return {substituteUpwards(layout, u, y, perturbs ? getPerturbation(e, u) : Tensor()), u};
}

} // namespace tencast::linalg
