// Goes through a formula node by node, for all the points at once.
#include "backends/cuda/kernels/Points.h"

#include "codegen/Scalars.h"

namespace tencast::cuda {

using Node = Formula::Node;

namespace {

/// A table of this many elements stays in L1.
constexpr int64_t maxTableSize = 256;

/// Such a read has little latency to hide, and doing it early would wait for its index.
bool readsSmallTable(const Node &load) {
  return !load.operands.empty() && provablyLess(load.exprs[0], maxTableSize);
}

} // namespace

Expr Points::clamp(Value index, const Expr &extent) {
  for (const auto &[known, bound, result] : clamped)
    if (known == index && bound == extent)
      return result;
  Value below = e.op<arith::MinSIOp>(index, e.materialize(extent - 1));
  Expr result = e.define(e.op<arith::MaxSIOp>(below, e.materialize(0)), extent);
  clamped.emplace_back(index, extent, result);
  return result;
}

SmallVector<Access> Points::locate(Formula::Id load) {
  const Node &node = formula[load];
  auto dynamic = llvm::map_to_vector(node.operands, [&](Formula::Id id) { return evaluate(id); });
  SmallVector<Access> accesses;
  for (auto [index, point] : llvm::enumerate(points)) {
    auto replace = [&](const Atom &atom) -> std::optional<Expr> {
      if (atom.kind == Atom::Operand)
        return clamp(dynamic[atom.id][index], atom.lhs);
      return atom.kind == Atom::Index ? std::optional(point.indices[atom.id]) : std::nullopt;
    };
    Access &access =
        accesses.emplace_back(node.exprs[0].substitute(replace).recombine(), point.guards);
    for (const Expr &guard : llvm::drop_begin(node.exprs))
      access.guards.push_back(guard.substitute(replace));
  }
  return accesses;
}

void Points::load(Formula::Id id) {
  llvm::SetVector<Formula::Id> needed;
  needed.insert(id);
  for (size_t next = 0; next < needed.size(); ++next) {
    Formula::Id node = needed[next];
    if (formula[node].kind == Node::Load && !readsSmallTable(formula[node]))
      evaluate(node);
    else if (!values.contains(node))
      needed.insert_range(formula[node].operands);
  }
}

Values Points::evaluate(Formula::Id id) {
  if (auto known = values.find(id); known != values.end())
    return known->second;
  const Node &node = formula[id];
  if (node.kind == Node::Load)
    return values[id] = e.read(*node.buffer, locate(id));

  auto operands = llvm::map_to_vector(node.operands, [&](Formula::Id of) { return evaluate(of); });
  Values results;
  for (auto [index, point] : llvm::enumerate(points)) {
    if (node.kind == Node::Index) {
      results.push_back(e.materialize(node.exprs[0].compose(point.indices)));
    } else if (node.kind == Node::Within) {
      results.push_back(e.holds({compose(node.exprs, point.indices)}));
    } else {
      auto getOperands = [&](size_t at) {
        return llvm::map_to_vector<4>(operands, [&](const Values &all) { return all[at]; });
      };
      size_t same = 0;
      while (!llvm::all_of(operands, [&](const Values &all) { return all[same] == all[index]; }))
        ++same;
      results.push_back(same < index ? results[same]
                                     : codegen::emitScalar(e, node.op, getOperands(index)));
    }
  }
  return values[id] = results;
}

void Points::store(ValueRange results, Formula::Id place) {
  e.write(results, *formula[place].buffer, locate(place));
}

} // namespace tencast::cuda
