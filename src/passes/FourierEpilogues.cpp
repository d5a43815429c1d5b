// Inverts the reads of the maps that follow a Fourier transform.
#include "passes/FourierEpilogues.h"

#include "expr/IndexSpace.h"
#include "graph/Maps.h"
#include "graph/Windows.h"

namespace tencast::passes {

using namespace graph;

namespace {

/// Two complex products and their loads fit, but no exp with them.
constexpr int64_t maxFourierMapCost = 20;
constexpr size_t maxFourierEpilogues = 2;

} // namespace

std::optional<EpiloguePlace> findEpiloguePlace(MapOp map, FourierOp op) {
  auto reads = llvm::filter_to_vector(
      getReads(map), [&](ReadOp read) { return read.getTensor().getDefiningOp() == op; });
  if (reads.empty() || !llvm::all_of(reads, [&](ReadOp read) {
        return isUnconditional(read) && read.getPosition() == reads[0].getPosition();
      }))
    return std::nullopt;
  Exprs shape(getShape(op.getResult(0)));
  Expr offset = graph::getDenseOffset(reads[0]);
  bool isPaired = product(map.getShape()) != product(shape);
  if (isPaired) {
    shape.push_back(2);
    offset = offset * 2 + mod(tencast::getDenseOffset(map.getShape()), 2);
  }
  std::optional<Exprs> position = invertOffset(offset.recombine(), map.getShape(), shape);
  return position ? std::optional(EpiloguePlace{*position, isPaired}) : std::nullopt;
}

SmallVector<MapOp> findEpilogues(FourierOp op) {
  SmallVector<MapOp> maps;
  for (Operation *user : op->getUsers()) {
    auto map = dyn_cast<MapOp>(getConsumer(user));
    if (llvm::is_contained(maps, map))
      continue;
    if (!map || map->getBlock() != op->getBlock() || maps.size() == maxFourierEpilogues ||
        !suitsFourier(map) || !findEpiloguePlace(map, op))
      return {};
    maps.push_back(map);
  }
  llvm::sort(maps, [](MapOp lhs, MapOp rhs) { return lhs->isBeforeInBlock(rhs); });
  for (MapOp map : maps)
    for (Operation *user : map->getUsers())
      if (!maps.back()->isBeforeInBlock(op->getBlock()->findAncestorOpInBlock(*user)))
        return {};
  return maps;
}

bool suitsFourier(MapOp map) {
  return getCost(map) <= maxFourierMapCost && !isWindowMap(map) &&
         llvm::all_of(getReads(map), [](ReadOp read) { return read.getDynamic().empty(); });
}

} // namespace tencast::passes
