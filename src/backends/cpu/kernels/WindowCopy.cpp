// A line that holds no padding is one run of vectors. Any other goes tap by tap.
#include "backends/cpu/kernels/WindowCopy.h"

#include "graph/Contraction.h"

namespace tencast::cpu {
namespace {

/// A run of up to this many pieces gets no loop.
constexpr int64_t maxUnrolledPieces = 4;

ArrayRef<Expr> getNodeGuards(const Formula::Node &node) {
  if (node.kind == Formula::Node::Within)
    return node.exprs;
  return node.kind == Formula::Node::Load ? ArrayRef(node.exprs).drop_front() : ArrayRef<Expr>();
}

} // namespace

WindowCopier::Runs::Runs(const Kernel &kernel, graph::DotOp dot, int64_t lineLength, int64_t length)
    : formula(kernel), length(length) {
  graph::Contraction shape(dot);
  Exprs box = shape.batch;
  box.append({product(shape.rows), ceilDiv(shape.depth, lineLength), lineLength / length, length});
  elementAxis = std::ssize(box) - 1;
  Exprs indices = getIndices(box);
  ArrayRef<Expr> inner = ArrayRef(indices).take_back(4);
  Exprs at(ArrayRef(indices).drop_back(4));
  llvm::append_range(at, delinearize(inner[0], shape.rows));
  at.push_back(inner[1] * lineLength + inner[2] * length + inner[3]);
  id = formula.add(dot.getLhs(), at);
  for (const Formula::Node &node : formula.getNodes())
    if (node.kind == Formula::Node::Load) {
      std::optional<Expr> stride = node.exprs[0].getStride(elementAxis);
      isContiguous &= node.operands.empty() && (stride == Expr(1) || stride == Expr(0));
    }
}

WindowCopier::WindowCopier(Emitter &e, const Kernel &kernel, graph::DotOp dot,
                           const Im2colSchedule &schedule)
    : e(e), schedule(schedule), depth(graph::Contraction(dot).depth.getConstantTerm()),
      taps(kernel, dot, schedule.lineLength, schedule.tapLength),
      wholeLines(kernel, dot, schedule.lineLength, schedule.lineLength) {
  for (Formula::Node &node : wholeLines.formula.getNodes())
    node.exprs.pop_back_n(getNodeGuards(node).size());
}

std::optional<Exprs> WindowCopier::findInterior() const {
  if (!wholeLines.isContiguous || taps.length == wholeLines.length)
    return std::nullopt;
  Exprs interior;
  for (Formula::Id id = 0; id <= taps.id; ++id)
    for (const Expr &guard : getNodeGuards(taps.formula[id])) {
      std::optional<Expr> stride = guard.getStride(taps.elementAxis - 1);
      if (!stride || !stride->isConstant() || guard.usesIndex(taps.elementAxis))
        return std::nullopt;
      int64_t worst = stride->isNonNegative() ? 0 : (wholeLines.length / taps.length) - 1;
      Expr atWorst = guard.substitute([&](const Atom &atom) {
        bool isTap = atom.kind == Atom::Index && atom.id == taps.elementAxis - 1;
        return isTap ? std::optional(Expr(worst)) : std::nullopt;
      });
      if (!atWorst.isNonNegative() && !llvm::is_contained(interior, atWorst))
        interior.push_back(atWorst);
    }
  return interior;
}

void WindowCopier::copy(const Exprs &row, const Expr &first, const Expr &count,
                        const Buffer &target, const Expr &offset) {
  std::optional<Exprs> interior = findInterior();
  e.loop(count, [&](const Expr &index) {
    Exprs at = row;
    at.append({first + index, 0});
    Expr start = offset + index * schedule.lineLength;
    auto copyLine = [&] {
      copyRun(wholeLines, at, target, start);
      return Values();
    };
    auto copyTaps = [&] {
      e.loop(schedule.lineLength / taps.length, [&](const Expr &tap) {
        Exprs atTap = at;
        atTap.back() = tap;
        copyRun(taps, atTap, target, start + tap * taps.length);
      });
      return Values();
    };
    if (!interior)
      copyTaps();
    else if (interior->empty())
      copyLine();
    else
      e.branch(e.holds({compose(*interior, at)}), {}, copyLine, copyTaps);
  });
}

void WindowCopier::copyRun(const Runs &runs, const Exprs &at, const Buffer &target,
                           const Expr &offset) {
  int64_t bytes = graph::getByteWidth(target.element);
  int64_t width = runs.isContiguous ? std::max<int64_t>(schedule.copyBytes / bytes, 1) : 1;
  bool hasVectors = width * bytes > int64_t(sizeof(int32_t));
  auto copyPiece = [&](const Expr &first, int64_t count) {
    Formula::Point point{at, count == 1 ? Lanes() : e.makeLanes(width, count)};
    Expr element = count == 1 ? first : first + point.lanes.getIndex();
    point.indices.push_back(element);
    Value value = runs.formula.evaluate(e, runs.id, point);
    if (count > 1)
      value = e.broadcast(value, width);
    if (bytes < int64_t(sizeof(int32_t)))
      value = e.op<arith::TruncIOp>(
          count == 1 ? target.element : mlir::VectorType::get(width, target.element), value);
    if (count == 1 || hasVectors)
      return e.store(value, target, offset + element, point.lanes);
    // As a word, LLVM moves the elements in one register.
    codegen::LLVM::StoreOp::create(e, e.op<codegen::LLVM::BitcastOp>(e.getI32Type(), value),
                                   e.getAddress(target, offset + first), unsigned(bytes));
  };
  auto copyPieces = [&](const Expr &first, const Expr &pieces, int64_t count) {
    if (!pieces.isConstant() || pieces.getConstantTerm() > maxUnrolledPieces)
      return e.loop(pieces, [&](const Expr &piece) { copyPiece(first + piece * count, count); });
    for (int64_t piece = 0; piece < pieces.getConstantTerm(); ++piece)
      copyPiece(first + piece * count, count);
  };
  // Only the last line of a plain dot can be short.
  Expr length = runs.length;
  if (depth % schedule.lineLength != 0)
    length = minimum(length, depth - at.end()[-2] * schedule.lineLength - at.back() * runs.length);
  copyPieces(0, floorDiv(length, width), width);
  Expr rest = mod(length, width);
  if (hasVectors && rest.isConstant() && rest != 0)
    copyPiece(length - rest, rest.getConstantTerm());
  else
    copyPieces(length - rest, rest, 1);
}

} // namespace tencast::cpu
