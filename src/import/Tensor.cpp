// The limits of element types and of shapes.
#include "import/Tensor.h"

#include "llvm/ADT/StringExtras.h"

namespace tencast::importer {
namespace {

constexpr size_t maxRank = 32;
/// A free extent counts as its largest coefficient, so that those of a product cannot overflow.
int64_t getLeastSize(const Expr &extent) {
  int64_t least = extent.asConstant().value_or(1);
  for (const Term &term : extent.getTerms())
    least = std::max({least, term.coefficient, extent.getRange().min});
  return least;
}

} // namespace

Interval getLimits(ElementType type) {
  if (type == ElementType::Bool)
    return {0, 1};
  int64_t bits = getInfo(type).bits;
  if (isSigned(type))
    return {llvm::minIntN(bits), llvm::maxIntN(bits)};
  return {0, llvm::maxIntN(std::min<int64_t>(bits + 1, 64))};
}

Error checkShape(ArrayRef<Expr> shape) {
  if (shape.size() > maxRank)
    return makeError("rank {0} is past the limit of {1}", shape.size(), maxRank);
  int64_t count = 1;
  for (const Expr &extent : shape) {
    int64_t least = getLeastSize(extent);
    if (least < 0)
      return makeError("the shape {0} has a negative extent", describe(shape));
    if (llvm::MulOverflow(count, std::max<int64_t>(least, 1), count) || count > maxElementCount)
      return makeError("the shape {0} is past the limit of 2^48 elements", describe(shape));
  }
  return Error::success();
}

std::string describe(ArrayRef<Expr> shape) {
  return "[" + llvm::join(llvm::map_range(shape, [](const Expr &e) { return e.str(); }), ", ") +
         "]";
}

} // namespace tencast::importer
