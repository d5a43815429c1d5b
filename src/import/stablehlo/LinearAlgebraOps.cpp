// Cholesky, LU and triangular solves, each a loop that eliminates one column of a batch of matrices
// at a time. They suit the small matrices of control code: nothing is blocked.
#include "import/stablehlo/Node.h"

namespace tencast::stablehlo {
namespace {

using enum ElementType;

/// As `[batch, rows, columns]`, in a type to compute in.
Expected<Tensor> getMatrices(Node &node, const Tensor &x, bool isSquare) {
  TENCAST_CHECK(expect(x.getRank() >= 2 && isFloat(x.type), "an operand holds matrices of floats"));
  Exprs shape = join({product(x.getShape().drop_back(2)), x.getShape().take_back(2)});
  return node.conform(node.widen(node.reshape(x, shape)),
                      replace(shape, 2, shape[isSquare ? 1 : 2]), "the matrix");
}

Tensor restore(Node &node, const Tensor &matrices, const Tensor &original) {
  return node.cast(node.reshape(matrices, original.getShape()), original.type);
}

Tensor flip(Node &node, const Tensor &matrices) { return node.transpose(matrices, {0, 2, 1}); }

/// LAPACK's `info`: the place, from 1, of the first element of the diagonal that is bad, or 0.
Tensor findFirstBad(Node &node, const Tensor &matrices,
                    llvm::function_ref<Scalar(const Scalar &)> isBad) {
  Expr size = minimum(matrices.getExtent(1), matrices.getExtent(2));
  Tensor places = node.map({matrices.getExtent(0), size}, [&](Point &at) {
    Scalar bad = isBad(at.read(matrices, {at[0], at[1], at[1]}));
    return select(bad, at.index(at[1] + 1, Int32), INT32_MAX);
  });
  return node.unary(node.reduce(places, 1, Reduction::Min),
                    [](const Scalar &first) { return select(first == INT32_MAX, 0, first); });
}

/// Gives the factor and `info`. It reads one triangle, and leaves zeros in the other.
Expected<Tensors> factorCholesky(Node &node, bool isLower) {
  TENCAST_TRY(Tensor a, getMatrices(node, node.inputs[0], /*isSquare=*/true));
  auto eliminate = [&](const Expr &step, ArrayRef<Tensor> rest) -> Expected<Iteration> {
    Tensor column = node.map(a.getShape().drop_back(), [&](Point &at) {
      Scalar root = sqrt(at.read(rest[0], {at[0], step, step}));
      Scalar element = at.read(rest[0], {at[0], at[1], step}) / root;
      return select(at.within(at[1] - step), element, 0);
    });
    Tensor reduced = node.map(a.getShape(), [&](Point &at) {
      Scalar term = at.read(column, {at[0], at[1]});
      term = term * at.read(column, {at[0], at[2]});
      return at.read(rest[0]) - term;
    });
    return Iteration{{reduced}, {column}};
  };
  TENCAST_TRY(Tensors results,
              node.loop(a.getExtent(1), {}, isLower ? a : flip(node, a), eliminate));
  Tensor factor = node.transpose(results[1], isLower ? Ints{1, 2, 0} : Ints{1, 0, 2});
  return Tensors{factor, findFirstBad(node, factor, [](const Scalar &x) { return ~(x > 0); })};
}

Expected<Tensor> lowerCholesky(Node &node) {
  TENCAST_TRY(Tensors results, factorCholesky(node, readInt(node.op, "lower")));
  Tensor factor = node.map(results[0].getShape(), [&](Point &at) {
    Scalar isWhole = at.read(results[1], {at[0], 0}) == 0;
    return select(isWhole, at.read(results[0]), std::numeric_limits<double>::quiet_NaN());
  });
  return restore(node, factor, node.inputs[0]);
}

Expected<Tensors> lowerPotrf(Node &node) {
  Tensor x = node.inputs[0];
  bool isLower = readInt(node.op, "uplo") == 'L';
  TENCAST_TRY(Tensors results, factorCholesky(node, isLower));
  Tensor given = node.widen(node.reshape(x, results[0].getShape()));
  Tensor factor = node.map(given.getShape(), [&](Point &at) {
    Scalar isFactor = at.within(isLower ? at[1] - at[2] : at[2] - at[1]);
    Scalar element = at.read(results[0]);
    return select(isFactor, element, at.read(given));
  });
  return Tensors{restore(node, factor, x), node.reshape(results[1], x.getShape().drop_back(2))};
}

/// With partial pivoting. Gives L and U in one matrix, the pivots' rows from 1, and `info`.
Expected<Tensors> lowerGetrf(Node &node) {
  Tensor x = node.inputs[0];
  TENCAST_TRY(Tensor a, getMatrices(node, x, /*isSquare=*/false));
  Exprs column(a.getShape().drop_back());
  auto eliminate = [&](const Expr &step, ArrayRef<Tensor> old) -> Expected<Iteration> {
    Tensor sizes = node.map(column, [&](Point &at) {
      Scalar size = abs(at.read(old[0], {at[0], at[1], step}));
      return select(at.within(at[1] - step), size, -1);
    });
    Tensor rows = node.map(column, [](Point &at) { return at.index(at[1], Int32); });
    Tensor pivots = node.reduceWithIndex(sizes, rows, 1, Reduction::Max, false).second;
    Tensor swapped = node.map(a.getShape(), [&](Point &at) {
      Scalar pivot = at.read(pivots, {at[0], 0});
      Scalar row = at.index(at[1], Int32);
      Scalar current = at.index(step, Int32);
      Scalar other = select(row == pivot, current, row);
      return at.gather(old[0], at.getPosition(), 1, select(row == current, pivot, other));
    });
    Tensor factors = node.map(column, [&](Point &at) {
      Scalar element = at.read(swapped, {at[0], at[1], step});
      Scalar pivot = at.read(swapped, {at[0], step, step});
      Scalar factor = element / pivot;
      return select(pivot == 0, element, factor);
    });
    Tensor reduced = node.map(a.getShape(), [&](Point &at) {
      Scalar element = at.read(swapped);
      Scalar factor = at.read(factors, {at[0], at[1]});
      Scalar rest = element - factor * at.read(swapped, {at[0], step, at[2]});
      rest = select(at.within(at[2] - step - 1), rest, factor);
      return select(at.within({at[1] - step - 1, at[2] - step}), rest, element);
    });
    return Iteration{{reduced}, {node.unary(pivots, [](const Scalar &row) { return row + 1; })}};
  };
  Expr steps = minimum(a.getExtent(1), a.getExtent(2));
  TENCAST_TRY(Tensors results, node.loop(steps, {}, a, eliminate));
  ArrayRef<Expr> batch = x.getShape().drop_back(2);
  Tensor info = findFirstBad(node, results[0], [](const Scalar &pivot) { return pivot == 0; });
  return Tensors{restore(node, results[0], x),
                 node.reshape(node.transpose(results[1], {1, 0, 2}), join({batch, steps})),
                 node.reshape(info, batch)};
}

struct Triangle {
  bool isLeft;
  bool isLower;
  bool isTransposed;
  bool hasUnitDiagonal;
};

Expected<Tensor> solve(Node &node, const Triangle &how) {
  TENCAST_TRY(Tensor a, getMatrices(node, node.inputs[0], /*isSquare=*/true));
  TENCAST_TRY(Tensor b, getMatrices(node, node.inputs[1], /*isSquare=*/false));
  TENCAST_CHECK(expect(a.type == b.type, "the operands' types"));
  // Each case is a lower triangle on the left, seen transposed or from the other end.
  bool flips = how.isTransposed == how.isLeft;
  a = flips ? flip(node, a) : a;
  b = how.isLeft ? b : flip(node, b);
  TENCAST_TRY(b, node.conform(b, replace(a.getShape(), 2, b.getExtent(2)), "the right side"));
  bool goesUp = how.isLower == flips;
  Expr size = a.getExtent(1);
  auto eliminate = [&](const Expr &counter, ArrayRef<Tensor> rest) -> Expected<Iteration> {
    Expr step = goesUp ? size - 1 - counter : counter;
    Tensor row = node.map({b.getExtent(0), b.getExtent(2)}, [&](Point &at) {
      Scalar element = at.read(rest[0], {at[0], step, at[1]});
      return how.hasUnitDiagonal ? element : element / at.read(a, {at[0], step, step});
    });
    // The other triangle reaches only rows that are done with.
    Tensor reduced = node.map(b.getShape(), [&](Point &at) {
      Scalar term = at.read(a, {at[0], at[1], step});
      term = term * at.read(row, {at[0], at[2]});
      return at.read(rest[0]) - term;
    });
    return Iteration{{reduced}, {row}};
  };
  TENCAST_TRY(Tensors results, node.loop(size, {}, b, eliminate));
  Tensor rows = goesUp ? node.reverse(results[1], 0) : results[1];
  return restore(node, node.transpose(rows, how.isLeft ? Ints{1, 0, 2} : Ints{1, 2, 0}),
                 node.inputs[1]);
}

Expected<Tensor> lowerTriangularSolve(Node &node) {
  auto isSet = [&](StringRef name) { return readInt(node.op, name) != 0; };
  return solve(node, {isSet("left_side"), isSet("lower"),
                      readEnum(node.op, "transpose_a") != "NO_TRANSPOSE", isSet("unit_diagonal")});
}

Expected<Tensor> lowerTrsm(Node &node) {
  auto has = [&](StringRef name, char letter) { return readInt(node.op, name) == letter; };
  // Older releases of JAX also pass a factor, which is 1.
  TENCAST_CHECK(
      expect(node.inputs.size() < 3 || findSplat(node.op->getOperand(2)) == 1, "alpha is 1"));
  return solve(node, {has("side", 'L'), has("uplo", 'L'), !has("trans_x", 'N'), has("diag", 'U')});
}

} // namespace

Operators getLinearAlgebraOperators() {
  return {
      {"cholesky", 1, single(lowerCholesky)},
      {"triangular_solve", 2, single(lowerTriangularSolve)},
      {"@lapack_getrf_ffi", 1, lowerGetrf},
      {"@lapack_potrf_ffi", 1, lowerPotrf},
      {"@lapack_trsm_ffi", atLeast(2), single(lowerTrsm)},
  };
}

} // namespace tencast::stablehlo
