// Tridiagonal systems, as two scans: an elimination downwards, and a substitution upwards. A scan's
// state stays in registers, and its lanes are the right sides or the items of the batch.
#include "import/linalg/Layout.h"
#include "import/linalg/Solvers.h"

namespace tencast::linalg {
namespace {

/// From this many systems on, vectors make up for transposing the operands.
constexpr int64_t minSystemsInLanes = 4;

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

/// Whether the next row, with this element below the diagonal, becomes the pivot's.
Scalar swapsWithNext(const Complex &diagonal, const Complex &below) {
  Scalar size = sumOfAbs(diagonal);
  return size < sumOfAbs(below);
}

/// A row is its elements left of the diagonal, on it and right of it, and its right side. Gives
/// what is left of the one that is not the pivot's, once the column that they share is cleared.
Tuple eliminateBelow(const Tuple &row, const Tuple &next) {
  Scalar swaps = swapsWithNext(row[1], next[0]);
  Complex pivot = select(swaps, next[0], row[1]);
  Complex cleared = select(swaps, row[1], next[0]);
  Complex factor = cleared / select(cleared == 0, 1, pivot);
  auto reduce = [&](const Complex &own, const Complex &other) {
    Complex term = factor * select(swaps, other, own);
    return select(swaps, own, other) - term;
  };
  Complex diagonal = reduce(row[2], next[1]);
  Complex above = select(swaps, -factor * next[2], next[2]);
  return {next[0], diagonal, above, reduce(row[3], next[3])};
}

/// `rest / pivot`, with the pivot moved by `shift` or more if that quotient would overflow.
Complex divideWithoutOverflow(const Complex &rest, const Complex &pivot, const Scalar &shift) {
  double least = shift.getType() == ElementType::Float32 ? std::numeric_limits<float>::min()
                                                         : std::numeric_limits<double>::min();
  Scalar needed = max(sumOfAbs(rest), 1) * least;
  Scalar moved = max(shift, needed).apply<math::CopySignOp>(pivot.real);
  Scalar isTiny = sumOfAbs(pivot) < needed;
  return rest / select(isTiny, pivot + moved, pivot);
}

} // namespace

TridiagonalSolution solveTridiagonal(TensorBuilder &e, const Diagonals &a, const Matrices &b,
                                     bool perturbs) {
  if (b.real.getElementCount() == 0)
    return {b, a};
  const Expr &size = b.getExtent(1);
  int64_t systems = b.getExtent(0).getRange().max;
  bool usesLanes =
      systems >= minSystemsInLanes && provablyLess(b.getExtent(2), std::min<int64_t>(systems, 8));
  Layout layout = usesLanes ? Layout::byItems(e) : Layout::byRows(e);
  auto arrange = [&](const Matrices &x) { return usesLanes ? layout.store(x) : x; };
  // Each right side has a copy of the elimination, which costs a lane and no time.
  ComplexTensors given{arrange(a[0]), arrange(a[1]), arrange(a[2]), arrange(b)};
  for (Matrices &x : given)
    x = layout.map(b.getShape(), [&](Point &at, const Place &p) {
      return read(at, x, {p.item, p.row, x.getExtent(2) == 1 ? 0 : p.column});
    });
  ComplexTensors left = scanRows(layout, given, eliminateBelow);

  // Row `p.row` of U, and then its right side.
  auto readEliminated = [&](Point &at, const Place &p) -> Tuple {
    auto readOwn = [&](const Matrices &x) { return read(at, x, {p.item, p.row, p.column}); };
    auto readNext = [&](const Matrices &x) {
      return read(at, x, {p.item, minimum(p.row + 1, size - 1), p.column});
    };
    Complex diagonal = readOwn(left[1]);
    Scalar hasNext = at.within(size - 2 - p.row);
    Scalar swaps = hasNext & swapsWithNext(diagonal, readNext(given[0]));
    auto choose = [&](const Matrices &next, const Complex &own) {
      return select(swaps, readNext(next), own);
    };
    Scalar hasThird = swaps & at.within(size - 3 - p.row);
    return {choose(given[0], diagonal), choose(given[1], select(hasNext, readOwn(left[2]), 0)),
            select(hasThird, readNext(given[2]), 0), choose(given[3], readOwn(left[3]))};
  };
  TridiagonalSolution solution;
  for (auto [index, diagonal] : llvm::enumerate(solution.factor))
    diagonal = layout.map(a[0].getShape(),
                          [&](Point &at, const Place &p) { return readEliminated(at, p)[index]; });

  // From the last row up, after a row of zeros, which stands for the unknowns past the end.
  ComplexTensors upwards;
  Exprs shape = importer::replace(b.getShape(), 1, size + 1);
  for (size_t index = 0; index < given.size(); ++index)
    upwards.push_back(layout.map(shape, [&](Point &at, const Place &p) {
      Place source{p.item, minimum(size - p.row, size - 1), p.column};
      return select(at.within(p.row - 1), readEliminated(at, source)[index], 0);
    }));
  if (perturbs) {
    auto largest = llvm::map_to_vector(
        solution.factor, [&](const Matrices &diagonal) { return findLargest(e, diagonal, 1); });
    upwards.push_back(layout.map(shape, [&](Point &at, const Place &p) {
      Scalar most = at.constant(b.getType(), 0);
      for (const Tensor &ofDiagonal : largest)
        most = max(most, at.read(ofDiagonal, {p.item, 0, 0}));
      return most * getEpsilon(b.getType());
    }));
  }
  // The state's first two places hold the last two unknowns.
  Matrices unknowns = scanRows(layout, upwards, [&](const Tuple &known, const Tuple &row) {
    Complex rest = row[3] - row[2] * known[1];
    rest = rest - row[1] * known[0];
    Tuple next = row;
    next[0] = perturbs ? divideWithoutOverflow(rest, row[0], row[4].real) : rest / row[0];
    next[1] = known[0];
    return next;
  })[0];
  solution.x = layout.map(b.getShape(), [&](Point &at, const Place &p) {
    return read(at, unknowns, {p.item, size - p.row, p.column});
  });
  return solution;
}

} // namespace tencast::linalg
