// The calls of LAPACK that make or use Householder reflectors. They keep each reflector's vector in
// the part of the matrix that it has cleared.
#include "import/linalg/ItemLanes.h"
#include "import/linalg/Layout.h"
#include "import/linalg/Reflector.h"
#include "import/linalg/Schur.h"
#include "import/stablehlo/Node.h"

namespace tencast::stablehlo {
namespace {

using linalg::Matrices;
using linalg::Reflectors;

/// The vectors of `q` from `shift + 1` places below the diagonal on, and `above` elsewhere.
Matrices packReflectors(Node &node, ArrayRef<Expr> shape, const Reflectors &q, int64_t shift,
                        linalg::ComplexFormula above) {
  return mapComplex(node, shape, [&](Point &at) {
    Complex below = linalg::readOrZero(at, q.vectors, at[2], at[1]);
    return select(at.within(at[1] - at[2] - shift - 1), below, above(at));
  });
}

Matrices packQr(Node &node, const Matrices &a, const linalg::Qr &qr) {
  return packReflectors(node, a.getShape(), qr.q, 0,
                        [&](Point &at) { return linalg::readOrZero(at, qr.r, at[1], at[2]); });
}

/// From the first two operands.
Expected<Reflectors> unpackReflectors(Node &node) {
  ComplexTensor packed = node.getComplexInput(0);
  ComplexTensor given = node.getComplexInput(1);
  TENCAST_TRY(Matrices a, linalg::toMatrices(node, packed));
  TENCAST_CHECK(expect(given.getRank() == packed.getRank() - 1 &&
                           given.getType() == packed.getType() &&
                           given.isComplex() == packed.isComplex(),
                       "each matrix has a list of scale factors of its type"));
  Expr count = given.getShape().back();
  TENCAST_CHECK(node.require({a.getExtent(1) - count, a.getExtent(2) - count},
                             "there are more reflectors than the matrix can hold"));
  TENCAST_TRY(ComplexTensor taus, given.mapParts([&](const Tensor &part) {
    return node.conform(part, join({packed.getShape().drop_back(2), count}), "the scale factors");
  }));
  Matrices vectors = mapComplex(node, {a.getExtent(0), count, a.getExtent(1)}, [&](Point &at) {
    Scalar head = select(at.within(at[2] - at[1]), at.constant(a.getType(), 1), 0);
    return select(at.within(at[2] - at[1] - 1), read(at, a, {at[0], at[2], at[1]}), Complex(head));
  });
  return Reflectors{vectors, taus.mapParts([&](const Tensor &part) {
                      return node.widen(node.reshape(part, {a.getExtent(0), count}));
                    })};
}

/// Gives each result the batch axes of the first operand.
Tensors restoreBatches(Node &node, ArrayRef<ComplexTensor> results) {
  return node.toResults(llvm::map_to_vector(results, [&](const ComplexTensor &result) {
    return linalg::restoreBatch(node, result, node.getComplexInput(0));
  }));
}

Tensor makeSuccess(Node &node, const Matrices &a) {
  return node.fill(a.getExtent(0), ElementType::Int32, 0);
}

Expected<Matrices> getSquareOperand(Node &node) {
  TENCAST_TRY(Matrices a, linalg::toMatrices(node, node.getComplexInput(0), /*isSquare=*/true));
  TENCAST_CHECK(node.require(a.getExtent(1) - 1, "the matrix must not be empty"));
  return a;
}

Expected<Tensors> lowerGeqrf(Node &node) {
  TENCAST_TRY(Matrices a, linalg::toMatrices(node, node.getComplexInput(0)));
  TENCAST_TRY(linalg::Qr qr, linalg::factorQr(node, a));
  return restoreBatches(node, {packQr(node, a, qr), qr.q.taus});
}

Expected<Tensors> lowerGeqp3(Node &node) {
  ComplexTensor x = node.getComplexInput(0);
  TENCAST_TRY(Matrices a, linalg::toMatrices(node, x));
  TENCAST_TRY(Tensor marks,
              node.conform(node.getComplexInput(1).real,
                           join({x.getShape().drop_back(2), a.getExtent(2)}), "the pivots"));
  marks = node.cast(node.reshape(marks, {a.getExtent(0), a.getExtent(2)}), ElementType::Bool);
  TENCAST_TRY(linalg::PivotedQr qr, linalg::factorPivotedQr(node, a, marks));
  Tensor fromOne = node.unary(qr.order, [](const Scalar &column) { return column + 1; });
  return restoreBatches(node, {packQr(node, a, qr.factors),
                               node.cast(fromOne, node.getResultType(1)), qr.factors.q.taus});
}

Expected<Tensors> lowerOrgqr(Node &node) {
  TENCAST_TRY(Reflectors q, unpackReflectors(node));
  Expr columns = node.inputs[0].getShape().back();
  TENCAST_CHECK(node.require(q.getOrder() - columns, "the matrix has more columns than rows"));
  TENCAST_TRY(Matrices product, linalg::multiplyReflectors(node, q, columns));
  return restoreBatches(node, product);
}

Expected<Tensors> lowerOrmqr(Node &node) {
  TENCAST_TRY(Reflectors q, unpackReflectors(node));
  TENCAST_TRY(Matrices c, linalg::toMatrices(node, node.getComplexInput(2)));
  TENCAST_CHECK(expect(c.getType() == q.vectors.getType(), "the operands' types"));
  // `c Q` is the adjoint of `Q^H c^H`.
  bool isLeft = readInt(node.op, "left");
  c = isLeft ? c : linalg::adjoint(node, c);
  TENCAST_TRY(c, c.mapParts([&](const Tensor &part) {
    return node.conform(part, {q.vectors.getExtent(0), q.getOrder(), part.getExtent(2)},
                        "the matrix to multiply");
  }));
  TENCAST_TRY(c,
              linalg::applyReflectors(node, q, c, bool(readInt(node.op, "transpose")) == isLeft));
  return restoreBatches(node, isLeft ? c : linalg::adjoint(node, c));
}

Expected<Tensors> lowerSytrd(Node &node) {
  // The upper triangle is the lower one, seen from the other end.
  bool isLower = readInt(node.op, "uplo") == 'L';
  auto orient = [&](const ComplexTensor &x) {
    return x.mapParts([&](Tensor part) {
      for (int64_t axis = 1; !isLower && axis < part.getRank(); ++axis)
        part = node.reverse(part, axis);
      return part;
    });
  };
  TENCAST_TRY(Matrices a, getSquareOperand(node));
  a = orient(a);
  TENCAST_TRY(linalg::Tridiagonal form, linalg::reduceToTridiagonal(node, a));
  Matrices packed = packReflectors(node, a.getShape(), form.q, 1, [&](Point &at) {
    Scalar beside = at.read(form.offDiagonal, {at[0], at[2]}, a.getExtent(1) - 2 - at[2]);
    Scalar band = select(at.within(at[2] - at[1]), at.read(form.diagonal, {at[0], at[2]}), beside);
    return select(at.within(at[1] - at[2]), Complex(band), read(at, a));
  });
  return restoreBatches(node, {orient(packed), orient(form.diagonal), orient(form.offDiagonal),
                               orient(form.q.taus), makeSuccess(node, a)});
}

Expected<Tensors> lowerGehrd(Node &node) {
  TENCAST_TRY(Matrices a, getSquareOperand(node));
  if (readInt(node.op, "low") != 1 || a.getExtent(1) != readInt(node.op, "high"))
    return makeError("only a whole matrix can be reduced: 'low' must be 1, and 'high' its size");
  TENCAST_TRY(linalg::Hessenberg form, linalg::reduceToHessenberg(node, a));
  Matrices packed =
      packReflectors(node, a.getShape(), form.q, 1, [&](Point &at) { return read(at, form.h); });
  return restoreBatches(node, {packed, form.q.taus, makeSuccess(node, a)});
}

/// LAPACK gives the eigenvalues of a real matrix as two real lists.
void appendEigenvalues(ComplexTensors &results, const ComplexTensor &values, const Matrices &a) {
  if (a.isComplex())
    results.push_back(values);
  else
    results.append({values.real, values.imag});
}

Expected<Tensors> lowerGees(Node &node) {
  TENCAST_TRY(Matrices a, linalg::toMatrices(node, node.getComplexInput(0), /*isSquare=*/true));
  TENCAST_TRY(linalg::Schur schur, linalg::factorSchur(node, a, readInt(node.op, "mode") == 'V'));
  ComplexTensors results{schur.form, schur.vectors};
  appendEigenvalues(results, schur.values, a);
  results.append({makeSuccess(node, a), node.cast(schur.hasFailed, ElementType::Int32)});
  return restoreBatches(node, results);
}

Expected<Tensors> lowerGeev(Node &node) {
  TENCAST_TRY(Matrices a, linalg::toMatrices(node, node.getComplexInput(0), /*isSquare=*/true));
  TENCAST_TRY(linalg::GeneralEigensystem system,
              linalg::findGeneralEigensystem(node, a, readInt(node.op, "compute_left") == 'V',
                                             readInt(node.op, "compute_right") == 'V'));
  ComplexTensors results;
  appendEigenvalues(results, system.values, a);
  results.append({system.left, system.right, node.cast(system.hasFailed, ElementType::Int32)});
  return restoreBatches(node, results);
}

} // namespace

Operators getHouseholderOperators() {
  Operators rows{
      {"@Qr", 1, lowerGeqrf},
      {"@ProductOfElementaryHouseholderReflectors", 2, lowerOrgqr},
      {"@lapack_gees_ffi", 1, lowerGees},
      {"@lapack_geev_ffi", 1, lowerGeev},
      {"@lapack_gehrd_ffi", 1, lowerGehrd},
      {"@lapack_geqp3_ffi", 2, lowerGeqp3},
      {"@lapack_geqrf_ffi", 1, lowerGeqrf},
      {"@lapack_hetrd_ffi", 1, lowerSytrd},
      {"@lapack_orgqr_ffi", 2, lowerOrgqr},
      {"@lapack_ormqr_ffi", 3, lowerOrmqr},
      {"@lapack_sytrd_ffi", 1, lowerSytrd},
      {"@lapack_ungqr_ffi", 2, lowerOrgqr},
      {"@lapack_unmqr_ffi", 3, lowerOrmqr},
  };
  for (Operator &row : rows)
    row.lower = [lower = row.lower](Node &node) -> Expected<Tensors> {
      TENCAST_TRY(Matrices a, linalg::toMatrices(node, node.getComplexInput(0)));
      return linalg::suitsLanes(a) ? linalg::emitInItemLanes(node, [&] { return lower(node); })
                                   : lower(node);
    };
  return withComplex(rows);
}

} // namespace tencast::stablehlo
