// Cholesky, LU, and triangular and tridiagonal solves: StableHLO's operations, and JAX's calls of
// LAPACK. The algorithms are in import/linalg.
#include "import/linalg/Solvers.h"
#include "import/stablehlo/Node.h"

namespace tencast::stablehlo {
namespace {

using linalg::Matrices;
using linalg::restoreBatch;

/// LAPACK's `info`, as `[batch]`: the place, from 1, of the first pivot that `fails`, or 0. The
/// pivots are the diagonal of `a`, or its only column.
Tensor findFirstFailure(Node &node, const Matrices &a, const Expr &count,
                        llvm::function_ref<Scalar(const Complex &)> fails) {
  Tensor places = node.map({a.getExtent(0), count}, [&](Point &at) {
    Scalar hasFailed = fails(read(at, a, {at[0], at[1], a.getExtent(2) == 1 ? 0 : at[1]}));
    return select(hasFailed, at.index(at[1] + 1, ElementType::Int32), INT32_MAX);
  });
  Tensor first = node.reshape(node.reduce(places, 1, Reduction::Min), a.getExtent(0));
  return node.unary(first,
                    [](const Scalar &place) { return select(place == INT32_MAX, 0, place); });
}

Scalar isZeroPivot(const Complex &pivot) { return pivot == 0; }

/// Gives the factor, with zeros in the other triangle, and `info`.
Expected<ComplexTensors> factorTriangle(Node &node, bool isLower,
                                        llvm::function_ref<Scalar(const Complex &)> fails) {
  TENCAST_TRY(Matrices a, linalg::toMatrices(node, node.getComplexInput(0), /*isSquare=*/true));
  // The transpose of a Hermitian matrix has the transposed factor.
  TENCAST_TRY(Matrices u, linalg::factorCholesky(node, isLower ? linalg::transpose(node, a) : a));
  Matrices triangle = mapComplex(node, u.getShape(), [&](Point &at) {
    return select(at.within(at[2] - at[1]), read(at, u), 0);
  });
  return ComplexTensors{isLower ? linalg::transpose(node, triangle) : triangle,
                        findFirstFailure(node, u, a.getExtent(1), fails)};
}

Expected<ComplexTensor> lowerCholesky(Node &node) {
  TENCAST_TRY(ComplexTensors results,
              factorTriangle(node, readInt(node.op, "lower"),
                             [](const Complex &root) { return ~(root.real > 0); }));
  Matrices factor = results[0].mapParts([&](const Tensor &part) {
    return node.map(part.getShape(), [&](Point &at) {
      Scalar isWhole = at.read(results[1].real, at[0]) == 0;
      return select(isWhole, at.read(part), std::numeric_limits<double>::quiet_NaN());
    });
  });
  return restoreBatch(node, factor, node.getComplexInput(0));
}

Tensors restoreResults(Node &node, ComplexTensors results, const ComplexTensor &original) {
  for (ComplexTensor &result : results)
    result = restoreBatch(node, result, original);
  return node.toResults(results);
}

/// As in the OpenBLAS that JAX calls, a NaN is no failure. It spreads to what depends on it.
Expected<Tensors> lowerPotrf(Node &node) {
  TENCAST_TRY(ComplexTensors results,
              factorTriangle(node, readInt(node.op, "uplo") == 'L',
                             [](const Complex &root) { return root.real <= 0; }));
  return restoreResults(node, results, node.getComplexInput(0));
}

/// Gives L and U in one matrix, the pivots' rows from 1, and `info`.
Expected<Tensors> lowerGetrf(Node &node) {
  TENCAST_TRY(Matrices a, linalg::toMatrices(node, node.getComplexInput(0)));
  TENCAST_TRY(linalg::Lu lu, linalg::factorLu(node, a));
  Tensor pivots = node.unary(node.squeeze(lu.pivots, 2), [](const Scalar &row) { return row + 1; });
  Tensor info = findFirstFailure(node, lu.factors, pivots.getExtent(1), isZeroPivot);
  return restoreResults(node, {lu.factors, pivots, info}, node.getComplexInput(0));
}

struct TriangularSystem {
  linalg::Triangle triangle;
  bool isLeft;
  bool isTransposed;
  bool isConjugated;
};

Expected<ComplexTensor> solveSystem(Node &node, TriangularSystem system) {
  TENCAST_TRY(Matrices a, linalg::toMatrices(node, node.getComplexInput(0), /*isSquare=*/true));
  TENCAST_TRY(Matrices b, linalg::toMatrices(node, node.getComplexInput(1)));
  TENCAST_CHECK(
      expect(a.getType() == b.getType() && a.isComplex() == b.isComplex(), "the operands' types"));
  // Each case is a triangle on the left, once the whole equation is transposed or conjugated.
  if (system.isTransposed == system.isLeft) {
    a = linalg::transpose(node, a);
    system.triangle.isLower = !system.triangle.isLower;
  }
  auto arrange = [&](const Matrices &sides) {
    Matrices x = system.isLeft ? sides : linalg::transpose(node, sides);
    return system.isConjugated ? conj(node, x) : x;
  };
  b = arrange(b);
  TENCAST_TRY(b, b.mapParts([&](const Tensor &part) {
    return node.conform(part, importer::replace(a.getShape(), 2, part.getExtent(2)),
                        "the right side");
  }));
  TENCAST_TRY(Matrices x, linalg::solveTriangular(node, a, b, system.triangle));
  return restoreBatch(node, arrange(x), node.getComplexInput(1));
}

Expected<ComplexTensor> lowerTriangularSolve(Node &node) {
  auto isSet = [&](StringRef name) { return readInt(node.op, name) != 0; };
  StringRef how = readEnum(node.op, "transpose_a");
  return solveSystem(node, {.triangle = {isSet("lower"), isSet("unit_diagonal")},
                            .isLeft = isSet("left_side"),
                            .isTransposed = how != "NO_TRANSPOSE",
                            .isConjugated = how == "ADJOINT"});
}

Expected<ComplexTensor> lowerTrsm(Node &node) {
  auto has = [&](StringRef name, char letter) { return readInt(node.op, name) == letter; };
  // Older releases of JAX also pass a factor, which is 1.
  TENCAST_CHECK(expect(getOwnOperands(node.op).size() < 3 || findSplat(node.op->getOperand(2)) == 1,
                       "alpha is 1"));
  return solveSystem(node, {.triangle = {has("uplo", 'L'), has("diag", 'U')},
                            .isLeft = has("side", 'L'),
                            .isTransposed = !has("trans_x", 'N'),
                            .isConjugated = has("trans_x", 'C')});
}

Expected<linalg::TridiagonalSolution> solveDiagonals(Node &node, bool perturbs) {
  ComplexTensors operands = node.getComplexInputs();
  TENCAST_TRY(Matrices b, linalg::toMatrices(node, operands[3]));
  linalg::Diagonals a;
  for (auto [diagonal, given] : llvm::zip_first(a, operands)) {
    TENCAST_CHECK(
        expect(given.getType() == operands[3].getType() && given.isComplex() == b.isComplex(),
               "the operands' types"));
    TENCAST_TRY(diagonal, given.mapParts([&](const Tensor &part) -> Expected<Tensor> {
      TENCAST_TRY(Tensor all, node.conform(part, operands[3].getShape().drop_back(), "a diagonal"));
      return node.widen(node.reshape(all, importer::replace(b.getShape(), 2, 1)));
    }));
  }
  return linalg::solveTridiagonal(node, a, b, perturbs);
}

/// Gives U's third, first and second diagonal, the solution, and `info`.
Expected<Tensors> lowerGtsv(Node &node) {
  TENCAST_TRY(linalg::TridiagonalSolution solution, solveDiagonals(node, /*perturbs=*/false));
  const linalg::Diagonals &u = solution.factor;
  ComplexTensors results;
  for (const Matrices &diagonal : {u[2], u[0], u[1]})
    results.push_back(diagonal.mapParts([&](const Tensor &part) { return node.squeeze(part, 2); }));
  results.append({solution.x, findFirstFailure(node, u[0], u[0].getExtent(1), isZeroPivot)});
  return restoreResults(node, results, node.getComplexInput(3));
}

Expected<ComplexTensor> lowerPerturbedSolve(Node &node) {
  TENCAST_TRY(linalg::TridiagonalSolution solution, solveDiagonals(node, /*perturbs=*/true));
  return restoreBatch(node, solution.x, node.getComplexInput(3));
}

} // namespace

Operators getLinearAlgebraOperators() {
  return withComplex({
      {"cholesky", 1, single(lowerCholesky)},
      {"triangular_solve", 2, single(lowerTriangularSolve)},
      {"@lapack_getrf_ffi", 1, lowerGetrf},
      {"@lapack_gtsv_ffi", 4, lowerGtsv},
      {"@lapack_potrf_ffi", 1, lowerPotrf},
      {"@lapack_trsm_ffi", atLeast(2), single(lowerTrsm)},
      {"@tridiagonal_solve_perturbed_ffi", 4, single(lowerPerturbedSolve)},
  });
}

} // namespace tencast::stablehlo
