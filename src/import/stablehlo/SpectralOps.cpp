// The calls of LAPACK to which JAX lowers `eigh` and `svd`.
#include "import/linalg/Spectral.h"
#include "import/stablehlo/Node.h"

namespace tencast::stablehlo {
namespace {

using linalg::Matrices;

/// Gives the vectors, the values and `info`.
Expected<Tensors> lowerSyevd(Node &node) {
  ComplexTensor x = node.getComplexInput(0);
  TENCAST_TRY(Matrices a, linalg::toMatrices(node, x, /*isSquare=*/true));
  TENCAST_TRY(linalg::HermitianEigen found,
              linalg::decomposeHermitian(node, a, readInt(node.op, "uplo") == 'L'));
  ComplexTensors results{found.vectors, found.values, found.info};
  for (ComplexTensor &result : results)
    result = linalg::restoreBatch(node, result, x);
  return node.toResults(results);
}

/// Gives the operand, which LAPACK would have overwritten, the values, U, V^H and `info`.
Expected<Tensors> lowerGesdd(Node &node) {
  using enum linalg::SingularVectors;
  SmallVector<Type> declared = getLeaves(node.op->getResultTypes());
  TENCAST_CHECK(expect(declared.size() == 5, "the number of results"));
  ComplexTensor x = node.getComplexInput(0);
  TENCAST_TRY(Matrices a, linalg::toMatrices(node, x));
  int64_t mode = readInt(node.op, "mode");
  TENCAST_TRY(linalg::Svd svd, linalg::decomposeSingular(node, a,
                                                         mode == 'N'   ? None
                                                         : mode == 'S' ? Thin
                                                                       : Full));
  // Vectors that are not wanted are still declared, either as thin or as full.
  auto makeUnused = [&](Type type) {
    ArrayRef<int64_t> shape = llvm::cast<mlir::ShapedType>(type).getShape();
    auto getExtent = [&](size_t fromEnd) {
      return shape.size() < fromEnd ? 0 : std::max<int64_t>(shape[shape.size() - fromEnd], 0);
    };
    return linalg::makeZeros(node, a, getExtent(2), getExtent(1));
  };
  ComplexTensors results{a, svd.values, mode == 'N' ? makeUnused(declared[2]) : svd.left,
                         mode == 'N' ? makeUnused(declared[3]) : linalg::adjoint(node, svd.right),
                         svd.info};
  for (ComplexTensor &result : results)
    result = linalg::restoreBatch(node, result, x);
  return node.toResults(results);
}

} // namespace

Operators getSpectralOperators() {
  return withComplex({
      {"@lapack_gesdd_ffi", 1, lowerGesdd},
      {"@lapack_gesvd_ffi", 1, lowerGesdd},
      {"@lapack_heevd_ffi", 1, lowerSyevd},
      {"@lapack_syevd_ffi", 1, lowerSyevd},
  });
}

} // namespace tencast::stablehlo
