// The graph's scatter takes one tensor. Several go one by one if the region keeps them apart, and
// otherwise through a loop.
#include "import/stablehlo/ScatterRows.h"

#include "graph/Maps.h"
#include "import/stablehlo/Scalars.h"

namespace tencast::stablehlo {
namespace {

/// Whether the region combines one complex number with another, each part with its own.
bool keepsPartsApart(mlir::Region &region) {
  return region.getNumArguments() == 2 &&
         llvm::all_of(llvm::drop_end(region.front()), [](Operation &op) {
           return is(&op, "add") || is(&op, "subtract") || is(&op, "negate") || is(&op, "constant");
         });
}

/// Several tensors that one region updates together, a row at a time.
Expected<Tensors> scatterTogether(Node &node, mlir::Region &region, ArrayRef<Tensor> bases,
                                  const Tensor &rows, ArrayRef<Tensor> updates) {
  return node.loop(
      rows.getExtent(0), {}, bases,
      [&](const Expr &step, ArrayRef<Tensor> old) -> Expected<Iteration> {
        // All new rows come first, since each of them needs all the old tensors.
        Tensors fresh;
        for (auto [index, base] : llvm::enumerate(old))
          fresh.push_back(node.map({1, base.getExtent(1)}, [&](Point &at) {
            Scalars arguments;
            for (const Tensor &tensor : old)
              arguments.push_back(at.gather(tensor, at.getPosition(), 0, at.read(rows, step)));
            for (const Tensor &tensor : updates)
              arguments.push_back(at.read(tensor, {step, at[1]}));
            return evaluate(at, region, arguments)[index];
          }));
        Iteration next;
        for (auto [base, row] : llvm::zip_equal(old, fresh)) {
          Value updated = node.getBuilder().scatter(
              base.value, node.sliceAxis(rows, 0, step, 1).value, row.value,
              [](graph::Body &, ValueRange, ValueRange fresh) { return Values(fresh); });
          next.carried.push_back({updated, base.type});
        }
        return next;
      });
}

} // namespace

Expected<Tensors> scatterRows(Node &node, mlir::Region &region, ArrayRef<Tensor> bases,
                              const Tensor &rows, ArrayRef<Tensor> updates) {
  if (bases.size() > 1 && !keepsPartsApart(region))
    return scatterTogether(node, region, bases, rows, updates);
  Tensors results;
  for (auto [index, base, update] : llvm::enumerate(bases, updates)) {
    // Any other part is a stand-in, whose arithmetic is then dropped.
    auto combine = [&](graph::Body &body, ValueRange old, ValueRange fresh) {
      return Values{fromRegion(region, bases)(body, Values(bases.size(), old[0]),
                                              Values(bases.size(), fresh[0]))[index]};
    };
    Value updated = node.getBuilder().scatter(base.value, rows.value, update.value, combine);
    graph::eraseDeadOps(updated.getDefiningOp()->getRegion(0).front());
    results.push_back({updated, base.type});
  }
  return results;
}

} // namespace tencast::stablehlo
