// Inlines a tensor's formula into one map, and stores what it cannot inline.
#include "passes/fixed/Tensors.h"

#include "graph/Maps.h"
#include "passes/Bodies.h"

#include "llvm/Support/SaveAndRestore.h"

namespace tencast::passes::fixed {

using namespace graph;

namespace {

/// A formula stops growing at this cost, and reads stored integers instead.
constexpr int64_t maxFormulaCost = 256;
/// So many stored tensors may lie between two quantised ones. It also bounds the recursion.
constexpr int maxStandInDepth = 48;

/// Whether a map of integers only widens, adds and subtracts, as for zero points and biases.
bool isCentering(MapOp map) {
  return map.getType().getElementType().isInteger(32) &&
         llvm::all_of(map.getBody()->without_terminator(), [](Operation &op) {
           return isa<ReadOp, arith::ConstantOp, arith::ExtSIOp, arith::ExtUIOp, arith::AddIOp,
                      arith::SubIOp>(op);
         });
}

} // namespace

bool Tensors::isDequantized(Value tensor) const {
  for (int steps = 0; steps < maxStandInDepth; ++steps) {
    if (getElementType(tensor).isInteger() && getByteWidth(getElementType(tensor)) <= 2)
      return true;
    auto map = tensor.getDefiningOp<MapOp>();
    SmallVector<ReadOp> reads = map ? getReads(map) : SmallVector<ReadOp>();
    llvm::erase_if(reads, [&](ReadOp read) { return facts.isFixed(read.getTensor()); });
    if (reads.size() != 1)
      return false;
    tensor = reads[0].getTensor();
  }
  return false;
}

bool Tensors::isShared(Value tensor) const {
  llvm::SmallPtrSet<Operation *, 4> consumers;
  for (Operation *consumer : llvm::map_range(tensor.getUsers(), getConsumer))
    if (!drafts.contains(consumer))
      consumers.insert(consumer);
  return consumers.size() > 1;
}

MapOp Tensors::makeDraft(Value tensor, Operation *anchor) {
  auto draft = Builder(anchor)
                   .view(tensor, getShape(tensor), [](const Exprs &at) { return at; })
                   .getDefiningOp<MapOp>();
  drafts.insert(draft);
  return draft;
}

/// Replaces a read of floats by a step of their formula. False if there is none.
bool Tensors::expandRead(ReadOp read) {
  Value tensor = read.getTensor();
  if (tensor.getDefiningOp<ConcatOp>() && isUnconditional(read)) {
    inlineConcat(read);
    return true;
  }
  auto map = tensor.getDefiningOp<MapOp>();
  Value standIn = map ? findRowFormula(map) : nullptr;
  bool isCheap = recomputed.contains(tensor) || isDequantized(tensor) ||
                 (!isShared(tensor) && getCost(read->getParentOp()) < maxFormulaCost);
  if (standIn || !isCheap || !canInline(read)) {
    standIn = standIn ? standIn : getStandIn(tensor);
    if (!standIn)
      return false;
    read.getTensorMutable().assign(standIn);
  }
  if (!canInline(read))
    return false;
  inlineRead(read);
  return true;
}

bool Tensors::flatten(MapOp draft) {
  for (bool hasChanged = true; hasChanged;) {
    hasChanged = false;
    for (ReadOp read : getReads(draft)) {
      Value tensor = read.getTensor();
      if (isReal(read) && !facts.isFixed(tensor)) {
        if (!expandRead(read))
          return false;
        hasChanged = true;
      } else if (auto map = tensor.getDefiningOp<MapOp>();
                 canInline(read) && !facts.codes.contains(tensor) &&
                 (isReal(read) || isCentering(map) || getViewRead(map) ||
                  (read.getType().isInteger(32) && facts.isFixed(tensor))) &&
                 getCost(draft) < 2 * maxFormulaCost) {
        inlineRead(read);
        hasChanged = true;
      }
    }
    simplifyBody(draft);
  }
  return true;
}

Value Tensors::finishDraft(MapOp draft, Rewrite rewrite, bool keepsCodes) {
  Formula formula(draft, facts, keepsCodes);
  Value result = rewrite(formula, draft.getYielded());
  if (!result)
    return nullptr;
  draft.getBody()->getTerminator()->setOperand(0, result);
  draft.getResult().setType(TensorType::get(draft.getShape(), result.getType()));
  eraseDeadOps(*draft.getBody());
  simplifyBody(draft);
  return draft;
}

Value Tensors::rewriteFormula(Value tensor, Operation *anchor, Rewrite rewrite, bool keepsCodes) {
  MapOp draft = makeDraft(tensor, anchor);
  ReadOp read = getViewRead(draft);
  if (!read)
    return nullptr;
  // A map that is its own anchor is the one to translate, whoever shares it.
  if (tensor.getDefiningOp() == anchor && isa<MapOp>(anchor))
    inlineRead(read);
  return flatten(draft) ? finishDraft(draft, rewrite, keepsCodes) : nullptr;
}

Value Tensors::rewriteBody(MapOp map, Rewrite rewrite) {
  auto draft = cast<MapOp>(Builder(map).clone(*map));
  drafts.insert(draft);
  return finishDraft(draft, rewrite, /*keepsCodes=*/false);
}

Value Tensors::mapReals(Value tensor, Operation *anchor, Finish finish, bool keepsCodes) {
  auto rewrite = [&](Formula &formula, Value yielded) {
    std::optional<Affine> x = formula.translate(yielded);
    return x ? finish(formula.arithmetic, *x) : Value();
  };
  return rewriteFormula(tensor, anchor, rewrite, keepsCodes);
}

std::optional<Tensors::Stored> Tensors::store(Value tensor, Operation *anchor, const Needs &needs) {
  Stored stored;
  stored.codes = mapReals(tensor, anchor, [&](Arithmetic &arithmetic, const Affine &x) {
    Scaled whole = arithmetic.compute(x, needs);
    stored.unit = whole.unit;
    stored.facts = {whole.integer.range, (whole.error / whole.unit).getMost()};
    return whole.integer.value;
  });
  return stored.codes ? std::optional(stored) : std::nullopt;
}

Value Tensors::dequantize(Operation *anchor, ArrayRef<Stored> terms, Type scaleType) {
  Value reals = Builder(anchor).map(getShape(terms[0].codes), [&](Body &body) {
    Value sum;
    for (const Stored &term : terms) {
      Value code = body.readBroadcast(term.codes);
      if (code.getType().isInteger(32))
        facts.codes[term.codes] = term.facts;
      Value real = body.op<arith::MulFOp>(body.op<arith::SIToFPOp>(scaleType, code),
                                          term.unit.read(body, scaleType));
      sum = sum ? body.op<arith::AddFOp>(sum, real) : real;
    }
    return sum.getType().isF32() ? sum : body.op<arith::TruncFOp>(body.getF32Type(), sum);
  });
  recomputed.insert(reals);
  return reals;
}

Value Tensors::getStandIn(Value tensor) {
  Operation *op = tensor.getDefiningOp();
  if (auto known = standIns.find(tensor); known != standIns.end())
    return known->second;
  if (!op || !getElementType(tensor).isF32() || depth == maxStandInDepth)
    return nullptr;
  llvm::SaveAndRestore deeper(depth, depth + 1);
  Value standIn;
  auto map = dyn_cast<MapOp>(op);
  if (auto reduce = dyn_cast<ReduceOp>(op)) {
    Values picked = pickIntegers(reduce);
    standIn = picked.empty() ? sumAlong(reduce) : picked[0];
  } else if (map ? !map.getPinned() : isa<ConcatOp>(op)) {
    if (std::optional<Stored> stored = store(tensor, op, {}))
      standIn = dequantize(op, *stored, Builder(op).getF64Type());
  }
  return standIns[tensor] = standIn;
}

ConcatOp Tensors::distribute(MapOp map) {
  auto isJoined = [](ReadOp read) {
    return isReal(read) && read.getTensor().getDefiningOp<ConcatOp>();
  };
  SmallVector<ReadOp> reads = llvm::filter_to_vector(getReads(map), isJoined);
  if (reads.size() != 1 || !isUnconditional(reads[0]) || map.getPinned())
    return nullptr;
  auto concat = reads[0].getTensor().getDefiningOp<ConcatOp>();
  Exprs indices = getIndices(map.getShape());
  const Expr &joined = reads[0].getPosition()[concat.getAxis()];
  int64_t axis = llvm::find(indices, joined) - indices.begin();
  if (joined.isConstant() || axis == std::ssize(indices) ||
      map.getShape()[axis] != getShape(concat)[concat.getAxis()])
    return nullptr;

  Builder builder(map);
  Values parts;
  Expr start = 0;
  for (Value input : concat.getInputs()) {
    Exprs shape(map.getShape());
    shape[axis] = getShape(input)[concat.getAxis()];
    auto part = builder
                    .view(map, shape,
                          [&](Exprs at) {
                            at[axis] += start;
                            return at;
                          })
                    .getDefiningOp<MapOp>();
    drafts.insert(part);
    if (!getViewRead(part))
      return nullptr;
    inlineRead(getViewRead(part));
    llvm::for_each(llvm::filter_to_vector(getReads(part), isJoined), inlineConcat);
    simplifyBody(part);
    parts.push_back(part);
    start += shape[axis];
  }
  return builder.concat(parts, axis).getDefiningOp<ConcatOp>();
}

} // namespace tencast::passes::fixed
