// Finds the stages, and the simplest box for them.
#include "codegen/RowStages.h"

#include "graph/Parts.h"

namespace tencast::codegen {

graph::RowFrame getRowFrame(const Kernel &kernel) {
  auto reduces = kernel.body.getOps<graph::ReduceOp>();
  if (reduces.empty())
    return {graph::getPointShape(kernel.getResults()[0]), {}};
  return graph::RowFrame(*reduces.begin());
}

RowStages::RowStages(const Kernel &kernel)
    : kernel(kernel), formula(kernel), frame(getRowFrame(kernel)) {
  auto add = [&](Value tensor) { return formula.add(tensor, frame.getPosition(tensor)); };
  for (auto reduce : kernel.body.getOps<graph::ReduceOp>()) {
    Stage &stage = stages.emplace_back(Stage{reduce});
    for (auto [input, result] : llvm::zip_equal(reduce.getInputs(), reduce.getResults())) {
      stage.inputs.push_back(add(input));
      stage.results.push_back(add(result));
    }
  }
  bool takesPairs = stages.empty();
  for (bool isPerPoint : {false, true}) {
    Stage stage{.isPerPoint = isPerPoint};
    for (Value result : kernel.getResults()) {
      if (takesPairs && graph::givesPairs(result.getDefiningOp())) {
        if (isPerPoint)
          addPair(stage, result);
      } else if (frame.isPerPoint(result) == isPerPoint) {
        stage.stores.push_back({add(result), formula.addPlace(result, frame.getPosition(result))});
      }
    }
    if (!stage.stores.empty())
      stages.push_back(stage);
  }
}

void RowStages::addPair(Stage &stage, Value result) {
  ArrayRef<Expr> shape = graph::getPointShape(result);
  Exprs position = shape == frame.getShape() ? getIndices(shape)
                                             : delinearize(getDenseOffset(frame.getShape()), shape);
  position.emplace_back();
  for (int64_t side : {0, 1}) {
    position.back() = side;
    stage.stores.push_back({formula.addMap(result.getDefiningOp<graph::MapOp>(), position),
                            formula.addPlace(result, position)});
  }
}

IndexSpace RowStages::findLinearSpace() {
  Exprs uses;
  for (const Formula::Node &node : formula.getNodes())
    llvm::append_range(uses, node.exprs);
  IndexSpace space(frame.getShape(), uses);
  space.split();
  merge(space);
  return space;
}

void RowStages::merge(IndexSpace &space) const {
  space.merge([&](int64_t a, int64_t b) { return frame.isReduced(a) == frame.isReduced(b); });
}

void RowStages::moveInto(const IndexSpace &space) {
  const Expr *next = space.uses.begin();
  for (Formula::Node &node : formula.getNodes())
    for (Expr &expr : node.exprs)
      expr = *next++;
}

} // namespace tencast::codegen
