// Takes a transform apart by its prime factors. LLVM folds the negations into their users.
#include "codegen/Butterflies.h"

#include "graph/Fourier.h"

#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"

#include <numeric>

namespace tencast::codegen {

static bool isZeroPart(Value x) { return mlir::matchPattern(x, mlir::m_PosZeroFloat()); }

Value Butterflies::getNumber(Value model, double number) {
  return e.constant(e.getFloatAttr(mlir::getElementTypeOrSelf(model), number));
}

Value Butterflies::negate(Value x) { return isZeroPart(x) ? x : e.op<arith::NegFOp>(x); }

Value Butterflies::add(Value lhs, Value rhs) {
  if (isZeroPart(lhs) || isZeroPart(rhs))
    return isZeroPart(lhs) ? rhs : lhs;
  return e.op<arith::AddFOp>(lhs, rhs);
}

Value Butterflies::multiplyAdd(Value x, Value factor, Value sum) {
  if (isZeroPart(x))
    return sum;
  Values factors{x, factor};
  e.unify(factors);
  return isZeroPart(sum) ? e.op<arith::MulFOp>(x, factors[1])
                         : e.op<LLVM::FMulAddOp>(x, factors[1], sum);
}

ComplexValue Butterflies::add(const ComplexValue &lhs, const ComplexValue &rhs) {
  return {add(lhs.real, rhs.real), add(lhs.imag, rhs.imag)};
}

ComplexValue Butterflies::subtract(const ComplexValue &lhs, const ComplexValue &rhs) {
  return add(lhs, {negate(rhs.real), negate(rhs.imag)});
}

ComplexValue Butterflies::multiply(const ComplexValue &lhs, const ComplexValue &rhs) {
  Value zero = getZero(lhs.real);
  Value real = negate(multiplyAdd(lhs.imag, rhs.imag, zero));
  Value imag = multiplyAdd(lhs.real, rhs.imag, zero);
  return {multiplyAdd(lhs.real, rhs.real, real), multiplyAdd(lhs.imag, rhs.real, imag)};
}

ComplexValue Butterflies::scale(const ComplexValue &x, double factor) {
  return addScaled(x, factor, {getZero(x.real), getZero(x.real)});
}

ComplexValue Butterflies::addScaled(const ComplexValue &x, double factor, const ComplexValue &sum) {
  // With one constant for both signs, fewer of them compete for registers.
  Value number = getNumber(x.real, std::abs(factor));
  auto addPart = [&](Value part, Value total) {
    return multiplyAdd(factor < 0 ? negate(part) : part, number, total);
  };
  return {addPart(x.real, sum.real), addPart(x.imag, sum.imag)};
}

std::pair<ComplexValue, ComplexValue> Butterflies::joinBins(const ComplexValue &even,
                                                            const ComplexValue &odd) {
  ComplexValue turned{negate(odd.imag), odd.real};
  return {add(even, turned), subtract(even, turned)};
}

ComplexValue Butterflies::rotate(const ComplexValue &x, int64_t turns, int64_t period) {
  if (turns == 0)
    return x;
  if (period % 4 == 0 && turns >= period / 4)
    return rotate({x.imag, negate(x.real)}, turns - (period / 4), period);
  std::complex<double> root = graph::getUnitRoot(turns, period);
  return multiply(x, {getNumber(x.real, root.real()), getNumber(x.real, root.imag())});
}

/// The elements `j` and `-j` share a cosine, and their sines are opposite. So do the bins.
ComplexValues Butterflies::transformPrime(ArrayRef<ComplexValue> x) {
  int64_t length = std::ssize(x);
  ComplexValues bins(length, x[0]);
  ComplexValues sums(length);
  ComplexValues differences(length);
  auto half = llvm::seq_inclusive<int64_t>(1, length / 2);
  for (int64_t j : half) {
    sums[j] = add(x[j], x[length - j]);
    differences[j] = subtract(x[j], x[length - j]);
    bins[0] = add(bins[0], sums[j]);
  }
  for (int64_t k : half) {
    ComplexValue even = x[0];
    ComplexValue odd{getZero(even.real), getZero(even.real)};
    for (int64_t j : half) {
      std::complex<double> root = graph::getUnitRoot(j * k, length);
      even = addScaled(sums[j], root.real(), even);
      odd = addScaled(differences[j], root.imag(), odd);
    }
    std::tie(bins[k], bins[length - k]) = joinBins(even, odd);
  }
  return bins;
}

/// Transforms the columns of a matrix, and then its rows. If their numbers have no common factor,
/// Good's order of the elements needs no twiddles between the two.
ComplexValues Butterflies::transformInTwoSteps(ArrayRef<ComplexValue> x, int64_t rows) {
  int64_t length = std::ssize(x);
  int64_t columns = length / rows;
  bool areCoprime = std::gcd(rows, columns) == 1;
  SmallVector<ComplexValues> matrix(rows);
  for (int64_t column : llvm::seq(columns)) {
    ComplexValues elements;
    for (int64_t row : llvm::seq(rows))
      elements.push_back(x[((row * columns) + (column * (areCoprime ? rows : 1))) % length]);
    ComplexValues bins = transform(elements);
    for (int64_t row : llvm::seq(rows))
      matrix[row].push_back(rotate(bins[row], areCoprime ? 0 : row * column, length));
  }
  for (ComplexValues &row : matrix)
    row = transform(row);
  return llvm::map_to_vector<8>(llvm::seq(length), [&](int64_t k) {
    return matrix[k % rows][areCoprime ? k % columns : k / rows];
  });
}

ComplexValues Butterflies::transform(ArrayRef<ComplexValue> x) {
  int64_t length = std::ssize(x);
  if (length == 1)
    return {x[0]};
  if (length == 2)
    return {add(x[0], x[1]), subtract(x[0], x[1])};
  int64_t rows = length % 4 == 0 && length > 4 ? 4 : graph::getPrimeFactors(length).front();
  return rows == length ? transformPrime(x) : transformInTwoSteps(x, rows);
}

} // namespace tencast::codegen
