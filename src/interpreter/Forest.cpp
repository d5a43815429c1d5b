// The meaning of `graph.forest`. It adds in the result's type, since the order is part of that.
#include "graph/Forest.h"

#include "interpreter/DecodedBody.h"
#include "interpreter/Ops.h"

#include <bit>

namespace tencast::interpreter {
namespace {

class ForestWalker {
public:
  ForestWalker(graph::ForestOp op, TensorLookup lookup, graph::ForestTables tables)
      : op(op), shape(op), tables(std::move(tables)), keys(lookup(op.getKeys())),
        categories(op.getCategories() ? lookup(op.getCategories()) : HostTensor()),
        values(op.getValues() ? lookup(op.getValues()) : HostTensor()) {}

  void listLeaves(const HostTensor &result) const {
    for (int64_t row : llvm::seq(result.shape[0]))
      for (int64_t tree : llvm::seq(shape.trees))
        Elements(result).store((row * shape.trees) + tree, findLeaf(row, tree));
  }

  template <typename Real, typename RealBits>
  void combineLeaves(const HostTensor &result) {
    StringRef mode = op.getMode();
    bool isSum = mode == "sum";
    bool isMin = mode == "min";
    for (int64_t row : llvm::seq(result.shape[0])) {
      std::vector<Real> totals(shape.targets, Real(graph::getForestIdentity(mode)));
      auto combine = [&](int64_t target, Bits bits) {
        Real next = std::bit_cast<Real>(RealBits(bits));
        Real &total = totals[target];
        total = isSum ? total + next : isMin ? std::min(total, next) : std::max(total, next);
      };
      for (int64_t tree : llvm::seq(shape.trees)) {
        uint64_t number = tables.getNode(findLeaf(row, tree)).number;
        if (!values.data)
          combine(tables.getTree(tree).target, number);
        else
          for (int64_t target : llvm::seq(shape.targets))
            combine(target, Elements(values).load((int64_t(number) * shape.targets) + target));
      }
      for (int64_t target : llvm::seq(shape.targets))
        Elements(result).store((row * shape.targets) + target,
                               std::bit_cast<RealBits>(totals[target]));
    }
  }

private:
  bool takesSecond(int64_t row, const graph::ForestNode &node) const {
    if (node.column < shape.keys)
      return Elements(keys).load((row * shape.keys) + node.column) > node.number;
    Bits category = Elements(categories).load((row * shape.categories) + node.column - shape.keys);
    return (category & node.number) == 0;
  }

  int64_t findLeaf(int64_t row, int64_t tree) const {
    int64_t index = tables.getTree(tree).root;
    for (graph::ForestNode node; node = tables.getNode(index), !node.isLeaf();)
      index += node.step + takesSecond(row, node);
    return index;
  }

  graph::ForestOp op;
  graph::ForestShape shape;
  graph::ForestTables tables;
  HostTensor keys;
  HostTensor categories;
  HostTensor values;
};

} // namespace

Error evaluateForest(graph::ForestOp op, TensorLookup lookup, const HostTensor &result) {
  auto getTable = [&](Value table) {
    HostTensor tensor = lookup(table);
    return graph::Blob{tensor.data, tensor.getByteSize()};
  };
  TENCAST_TRY(graph::ForestTables tables,
              graph::ForestTables::read(op, getTable(op.getNodes()), getTable(op.getTrees())));
  ForestWalker walker(op, lookup, std::move(tables));
  if (op.getMode() == "leaves")
    walker.listLeaves(result);
  else if (result.type == ElementType::Float64)
    walker.combineLeaves<double, uint64_t>(result);
  else
    walker.combineLeaves<float, uint32_t>(result);
  return Error::success();
}

} // namespace tencast::interpreter
