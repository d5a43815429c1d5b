// The operations that run a scalar body: map and reduce.
#include "interpreter/DecodedBody.h"
#include "interpreter/Ops.h"
#include "interpreter/Pieces.h"

#include <deque>

namespace tencast::interpreter {
namespace {

class MapEvaluator {
public:
  MapEvaluator(TensorLookup lookup, const DimValues &dims) : lookup(lookup), dims(dims) {}

  Error prepare(graph::MapOp map) {
    return decoded.decode(*map.getBody(), [&](Operation *op) { return decode(op); });
  }

  /// Computes the elements from `first` up to `end`, or to one that reads outside a tensor.
  void run(const HostTensor &result, int64_t first, int64_t end) {
    position = getPosition(first, result.shape);
    Elements elements(result);
    for (int64_t offset = first; offset < end; ++offset) {
      decoded.run();
      if (readOutside)
        return;
      elements.store(offset, decoded.getYielded(0));
      advance(position, result.shape);
    }
  }

  Error getError() const {
    return readOutside
               ? makeError("element [{0}] reads outside a tensor", llvm::iterator_range(position))
               : Error::success();
  }

private:
  /// The registers that hold a read's data-dependent indices.
  using Dynamic = ArrayRef<const Bits *>;

  Expected<DecodedBody::Step> decode(Operation *op) {
    if (auto read = dyn_cast<graph::ReadOp>(op))
      return decodeRead(read);
    if (auto index = dyn_cast<graph::IndexOp>(op)) {
      TENCAST_TRY(Exprs exprs, bind(index.getExprs()));
      return [this, exprs] { return static_cast<Bits>(compute(exprs.front(), {})); };
    }
    if (auto within = dyn_cast<graph::WithinOp>(op)) {
      TENCAST_TRY(Exprs guards, bind(within.getGuards()));
      return [this, guards] { return static_cast<Bits>(allHold(guards, {})); };
    }
    return DecodedBody::refuse(op);
  }

  Expected<DecodedBody::Step> decodeRead(graph::ReadOp read) {
    TENCAST_TRY(Exprs at, bind(read.getPosition()));
    TENCAST_TRY(Exprs guards, bind(read.getGuards()));
    SmallVector<const Bits *> dynamic;
    for (Value operand : read.getDynamic())
      dynamic.push_back(decoded.getRegister(operand));
    HostTensor tensor = lookup(read.getTensor());
    return [this, at, guards, dynamic, tensor, elements = Elements(tensor)]() -> Bits {
      if (!allHold(guards, dynamic))
        return 0;
      int64_t offset = 0;
      for (size_t axis = 0; axis < at.size(); ++axis) {
        int64_t index = compute(at[axis], dynamic);
        if (index < 0 || index >= tensor.shape[axis]) {
          readOutside = true;
          return 0;
        }
        offset = (offset * tensor.shape[axis]) + index;
      }
      return elements.load(offset);
    };
  }

  /// Replaces the dimensions, so that only indices remain.
  Expected<Exprs> bind(ArrayRef<Expr> exprs) const {
    Exprs bound;
    std::string missing;
    std::function<void(const Atom &)> findMissing = [&](const Atom &atom) {
      if (atom.kind == Atom::Symbol)
        missing = atom.name;
      if (atom.kind == Atom::Operand)
        atom.lhs.walk(findMissing);
    };
    for (const Expr &expr : exprs)
      bound.emplace_back(expr.bind(dims)).walk(findMissing);
    if (!missing.empty())
      return makeError("the dimension '{0}' has no value", missing);
    return bound;
  }

  int64_t compute(const Expr &expr, Dynamic dynamic) const {
    // Most positions are a number or one index.
    if (expr.isConstant())
      return expr.getConstantTerm();
    if (const Term &term = expr.getTerms().front();
        expr.getTerms().size() == 1 && term.coefficient == 1 && expr.getConstantTerm() == 0 &&
        term.factors.size() == 1 && term.factors[0]->kind == Atom::Index)
      return position[term.factors[0]->id];
    return expr.evaluate([&](const Atom &variable) {
      if (variable.kind == Atom::Index)
        return position[variable.id];
      int64_t last = compute(variable.lhs, dynamic) - 1;
      return std::max<int64_t>(0, std::min(static_cast<int64_t>(*dynamic[variable.id]), last));
    });
  }

  bool allHold(ArrayRef<Expr> guards, Dynamic dynamic) const {
    return llvm::all_of(guards, [&](const Expr &guard) { return compute(guard, dynamic) >= 0; });
  }

  TensorLookup lookup;
  const DimValues &dims;
  SmallVector<int64_t> position;
  DecodedBody decoded;
  bool readOutside = false;
};

/// The row-major offset of each position along some axes of `shape`, with the others at zero.
std::vector<int64_t> listOffsets(ArrayRef<int64_t> shape, llvm::function_ref<bool(int64_t)> along) {
  for (auto [axis, extent] : llvm::enumerate(shape))
    if (extent == 0 && along(static_cast<int64_t>(axis)))
      return {};
  std::vector<int64_t> offsets = {0};
  for (auto [axis, extent] : llvm::enumerate(shape)) {
    int64_t count = along(static_cast<int64_t>(axis)) ? extent : 1;
    std::vector<int64_t> inner;
    for (int64_t offset : offsets)
      for (int64_t index = 0; index < count; ++index)
        inner.push_back((offset * extent) + index);
    offsets = std::move(inner);
  }
  return offsets;
}

/// Combines by halves, so that a sum's error grows only with the logarithm of its length.
Tuple reduce(DecodedBody &decoded, const Tuples &inputs, int64_t base, ArrayRef<int64_t> offsets) {
  size_t half = offsets.size() / 2;
  if (half == 0)
    return inputs.load(base + offsets.front());
  return decoded.combine(reduce(decoded, inputs, base, offsets.take_front(half)),
                         reduce(decoded, inputs, base, offsets.slice(half)));
}

} // namespace

Error evaluateMap(graph::MapOp op, TensorLookup lookup, const DimValues &dims,
                  const HostTensor &result) {
  constexpr int64_t nanosecondsPerOp = 5;
  Pieces pieces(result.getElementCount(),
                nanosecondsPerOp * std::ssize(op.getBody()->getOperations()));
  std::deque<MapEvaluator> evaluators;
  for (int32_t piece = 0; piece < pieces.getCount(); ++piece)
    TENCAST_CHECK(evaluators.emplace_back(lookup, dims).prepare(op));
  pieces.forEach([&](int32_t piece, int64_t first, int64_t end) {
    evaluators[piece].run(result, first, end);
  });
  for (const MapEvaluator &evaluator : evaluators)
    TENCAST_CHECK(evaluator.getError());
  return Error::success();
}

Error evaluateReduce(graph::ReduceOp op, TensorLookup lookup, ArrayRef<HostTensor> results) {
  DecodedBody decoded;
  TENCAST_CHECK(decoded.decode(*op.getBody()));
  Tuple identities;
  for (mlir::Attribute identity : op.getIdentities()) {
    std::optional<Bits> bits = getBits(identity);
    if (!bits)
      return makeError("an identity is not a number");
    identities.push_back(*bits);
  }

  Tuples inputs(llvm::map_to_vector(op.getInputs(), lookup));
  Tuples totals(results);
  auto isReduced = [&](int64_t axis) { return llvm::is_contained(op.getAxes(), axis); };
  std::vector<int64_t> rows = listOffsets(inputs.getShape(), std::not_fn(isReduced));
  std::vector<int64_t> row = listOffsets(inputs.getShape(), isReduced);
  for (auto [offset, base] : llvm::enumerate(rows))
    totals.store(static_cast<int64_t>(offset),
                 row.empty() ? identities
                             : decoded.combine(identities, reduce(decoded, inputs, base, row)));
  return Error::success();
}

} // namespace tencast::interpreter
