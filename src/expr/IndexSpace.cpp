// Splitting, merging and inverting boxes of indices.
#include "expr/IndexSpace.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"

namespace tencast {

IndexSpace::IndexSpace(llvm::ArrayRef<Expr> extents, llvm::ArrayRef<Expr> uses)
    : extents(extents), uses(uses), origins(llvm::to_vector(llvm::seq<int64_t>(extents.size()))) {}

void IndexSpace::split() {
  while (true) {
    int64_t axis = -1;
    Expr outer;
    Expr inner;
    for (const Expr &use : uses) {
      use.walk([&](const Atom &atom) {
        const Atom *index = atom.lhs.asAtom();
        if (axis >= 0 || (atom.kind != Atom::FloorDiv && atom.kind != Atom::Mod) || !index ||
            index->kind != Atom::Index)
          return;
        if (std::optional<Expr> quotient = divideExactly(index->lhs, atom.rhs))
          std::tie(axis, outer, inner) = std::tuple(index->id, *quotient, atom.rhs);
      });
    }
    if (axis < 0 || outer == 1)
      return;
    extents[axis] = inner;
    extents.insert(extents.begin() + axis, outer);
    origins.insert(origins.begin() + axis, int64_t(origins[axis]));
    Exprs indices = getIndices(extents);
    indices[axis + 1] += indices[axis] * inner;
    indices.erase(indices.begin() + axis);
    uses = compose(uses, indices);
  }
}

void IndexSpace::merge(llvm::function_ref<bool(int64_t, int64_t)> mayJoin) {
  auto removeAxis = [&](int64_t axis) {
    extents.erase(extents.begin() + axis);
    origins.erase(origins.begin() + axis);
    // When two axes are joined, the inner index runs on past its old extent, and so does the work
    // of both.
    Exprs indices = getIndices(extents);
    indices.insert(indices.begin() + axis, 0);
    uses = compose(uses, indices);
  };
  for (int64_t axis = std::ssize(extents) - 1; axis >= 0; --axis) {
    auto continuesInner = [&](const Expr &use) {
      std::optional<Expr> outer = use.getStride(axis);
      std::optional<Expr> inner = use.getStride(axis + 1);
      return outer && inner && *outer == *inner * extents[axis + 1];
    };
    if (extents[axis] == 1) {
      removeAxis(axis);
    } else if (axis + 1 < std::ssize(extents) && mayJoin(origins[axis], origins[axis + 1]) &&
               llvm::all_of(uses, continuesInner)) {
      extents[axis + 1] *= extents[axis];
      removeAxis(axis);
    }
  }
}

Expr getDenseOffset(llvm::ArrayRef<Expr> shape) {
  return getOffset(getIndices(shape), getDenseStrides(shape));
}

std::optional<Exprs> invertOffset(const Expr &offset, llvm::ArrayRef<Expr> shape,
                                  llvm::ArrayRef<Expr> target) {
  if (product(shape) != product(target) || product(shape) == 0)
    return std::nullopt;
  if (shape == target && offset == getDenseOffset(shape))
    return getIndices(shape);

  Exprs uses = getIndices(shape);
  uses.push_back(offset);
  IndexSpace space(shape, uses);
  space.split();
  Expr linear = space.uses.pop_back_val();

  // The axes must be the digits of the offset: each stride is the product of the smaller axes.
  llvm::SmallVector<int64_t> digits;
  Exprs radices;
  Expr rebuilt = 0;
  for (Expr stride = 1; stride != product(target); stride *= radices.front()) {
    auto axes = llvm::seq<int64_t>(std::ssize(space.extents));
    auto found =
        llvm::find_if(axes, [&](int64_t axis) { return linear.getStride(axis) == stride; });
    if (found == axes.end() || llvm::is_contained(digits, *found))
      return std::nullopt;
    digits.insert(digits.begin(), *found);
    radices.insert(radices.begin(), space.extents[*found]);
    rebuilt += stride * Expr::index(*found, radices.front());
  }
  if (rebuilt != linear)
    return std::nullopt;

  Exprs indices(space.extents.size());
  for (auto [axis, digit] : llvm::zip_equal(digits, delinearize(getDenseOffset(target), radices)))
    indices[axis] = digit;
  return compose(space.uses, indices);
}

} // namespace tencast
