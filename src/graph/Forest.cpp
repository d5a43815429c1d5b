// Writes, reads and checks the tables of a forest.
#include "graph/Forest.h"

#include "graph/Weights.h"

#include "llvm/Support/Endian.h"

namespace tencast::graph {

namespace endian = llvm::support::endian;

NodeFormat NodeFormat::choose(ArrayRef<ForestNode> nodes, int64_t keyBytes) {
  auto hasShortLinks = [](const ForestNode &node) {
    return llvm::isUInt<16>(node.column | node.step);
  };
  return {keyBytes == 8 ? 4 : llvm::all_of(nodes, hasShortLinks) ? 2 : 3};
}

std::vector<int32_t> NodeFormat::encode(ArrayRef<ForestNode> nodes) const {
  std::vector<int32_t> table;
  table.reserve(nodes.size() * words);
  for (const ForestNode &node : nodes) {
    table.push_back(int32_t(node.number));
    if (getNumberBytes() == 8)
      table.push_back(int32_t(node.number >> 32));
    if (getLinkBytes() == 2)
      table.push_back(int32_t(node.column | node.step << 16));
    else
      table.insert(table.end(), {int32_t(node.column), int32_t(node.step)});
  }
  return table;
}

ForestShape::ForestShape(ForestOp op)
    : rows(getShape(op.getKeys())[0]), keys(getShape(op.getKeys())[1].getConstantTerm()),
      categories(op.getCategories() ? getShape(op.getCategories())[1].getConstantTerm() : 0),
      nodes(getShape(op.getNodes())[0].getConstantTerm()),
      trees(getShape(op.getTrees())[0].getConstantTerm()),
      targets(getShape(op.getResult())[1].getConstantTerm()) {}

Expected<ForestTables> ForestTables::read(ForestOp op, Blob nodes, Blob trees) {
  ForestTables tables;
  tables.format = NodeFormat::of(op);
  tables.nodes = std::move(nodes);
  tables.trees = std::move(trees);

  ForestShape shape(op);
  uint64_t valueRows = op.getValues() ? getShape(op.getValues())[0].getConstantTerm() : 0;
  for (int64_t index : llvm::seq(shape.nodes)) {
    ForestNode node = tables.getNode(index);
    if (node.isLeaf() ? node.column != shape.getColumns() || (valueRows && node.number >= valueRows)
                      : index == 0 || node.column >= shape.getColumns() ||
                            index + node.step + 1 >= shape.nodes)
      return makeError("node {0} of a forest names a column, a child or a value that is not there",
                       index);
  }
  for (int64_t index : llvm::seq(shape.trees)) {
    ForestTree tree = tables.getTree(index);
    if (tree.root < 0 || tree.root >= shape.nodes ||
        (op.getMode() != "leaves" && (tree.target < 0 || tree.target >= shape.targets)))
      return makeError("tree {0} of a forest names a root or a target that is not there", index);
  }
  return tables;
}

Expected<ForestTables> ForestTables::read(ForestOp op) {
  auto getTable = [](Value table) -> Expected<Blob> {
    if (!llvm::isa_and_present<ConstantOp, WeightOp>(table.getDefiningOp()))
      return makeError("the nodes and trees of a forest must be constants");
    return getBytes(table.getDefiningOp());
  };
  TENCAST_TRY(Blob nodes, getTable(op.getNodes()));
  TENCAST_TRY(Blob trees, getTable(op.getTrees()));
  return read(op, nodes, trees);
}

ForestNode ForestTables::getNode(int64_t index) const {
  const char *number = nodes.data.get() + index * format.getBytes();
  const char *links = number + format.getNumberBytes();
  if (format.getLinkBytes() == 2)
    return {endian::read32le(number), endian::read16le(links), endian::read16le(links + 2)};
  return {format.getNumberBytes() == 8 ? endian::read64le(number) : endian::read32le(number),
          endian::read32le(links), endian::read32le(links + 4)};
}

ForestTree ForestTables::getTree(int64_t index) const {
  const char *row = trees.data.get() + index * sizeof(ForestTree);
  return {int32_t(endian::read32le(row)), int32_t(endian::read32le(row + 4))};
}

double getForestIdentity(StringRef mode) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  return mode == "min" ? infinity : mode == "max" ? -infinity : 0;
}

} // namespace tencast::graph
