// The operands and the epilogue of a contraction.
#include "backends/cpu/kernels/Products.h"

#include "codegen/math/Interleave.h"

namespace tencast::cpu {
namespace {

/// A costlier epilogue is emitted for one row, and loops over the stored tile. Unrolled over all
/// accumulators it would spill, and take ten times as long to compile as the product.
constexpr int64_t maxUnrolledEpilogueCost = 7;
/// From this cost on it has a long chain of instructions, such as an `exp`. It then takes enough
/// rows at once for `chainsAtOnce` vectors.
constexpr int64_t minChainCost = 16;

/// Of the tile's first so many vectors.
int64_t countLanes(const Tile &tile, size_t vectors) {
  return llvm::sum_of(llvm::map_range(ArrayRef(tile.vectors).take_front(vectors),
                                      [](const Lanes &lanes) { return lanes.width; }));
}

} // namespace

Value multiplyPairs(Emitter &e, const MatrixInstruction &instruction, Value lhs, Value rhs) {
  Values factors{lhs, rhs};
  for (Value &factor : factors)
    factor = e.op<codegen::LLVM::BitcastOp>(
        mlir::VectorType::get(instruction.columns * instruction.depth, e.getI8Type()), factor);
  return e.op<codegen::LLVM::CallIntrinsicOp>(
      mlir::VectorType::get(2 * instruction.columns, e.getI16Type()),
      e.getStringAttr(instruction.intrinsic), factors);
}

Value widenPairs(Emitter &e, const MatrixInstruction &instruction, Value pairs, int16_t factor) {
  Value factors = e.broadcast(e.constant(e.getI16IntegerAttr(factor)), 2 * instruction.columns);
  return e.op<codegen::LLVM::CallIntrinsicOp>(
      mlir::VectorType::get(instruction.columns, e.getI32Type()),
      e.getStringAttr(instruction.widening), ValueRange{pairs, factors});
}

Products::Products(Emitter &e, const Kernel &kernel, Operation *contraction, TileShape largest)
    : e(e), kernel(kernel), shape(contraction), largest(largest),
      element(graph::getElementType(contraction->getResult(0))), formula(kernel),
      lhs(formula.add(contraction->getOperand(0), shape.lhsPosition)),
      rhs(formula.add(contraction->getOperand(1), shape.rhsPosition)),
      epilogue(formula.addEpilogue(contraction->getResult(0), shape.resultPosition)),
      longSums(e, kernel) {}

Formula::Point Products::getPoint(const Tile &tile, const Expr &row, size_t vector,
                                  ArrayRef<Expr> summed) const {
  Formula::Point point{tile.batch, tile.vectors[vector]};
  if (tile.firstPosition.empty()) {
    Expr index = tile.firstRow + row;
    if (tile.mayOverhang && row != 0)
      index = minimum(index, product(shape.rows) - 1);
    llvm::append_range(point.indices, delinearize(index, shape.rows));
  } else {
    llvm::append_range(point.indices, tile.firstPosition);
    point.indices.back() += row;
  }
  llvm::append_range(point.indices, summed);
  point.indices.resize(shape.getColumnAxis());
  point.indices.push_back(tile.firstColumn + countLanes(tile, vector) + point.lanes.getIndex());
  return point;
}

const MatrixInstruction *Products::findInstruction(StringRef name) const {
  const MatrixInstruction *chosen = getInstruction(name);
  const Formula::Node *scalars = formula.findLoad(lhs);
  const Formula::Node *weights = formula.findLoad(rhs);
  if (!chosen || chosen->columns != largest.lanes ||
      graph::getByteWidth(element) != sizeof(int32_t) || !scalars || !weights ||
      scalars->buffer->element != graph::getScalarType(e.getContext(), chosen->lhs) ||
      graph::getByteWidth(weights->buffer->element) > getInfo(chosen->rhs).bytes ||
      scalars->exprs[0].getStride(shape.getDepthAxis()) != Expr(1))
    return nullptr;
  Exprs first(shape.getColumnAxis() + 1);
  Exprs next = first;
  next[shape.getDepthAxis()] = 1;
  bool areGroupsPacked =
      chosen->depth == 1 || weights->exprs[0].compose(next) == weights->exprs[0].compose(first) + 1;
  return areGroupsPacked && isWidenedAs(lhs, chosen->lhs) && isWidenedAs(rhs, chosen->rhs)
             ? chosen
             : nullptr;
}

bool Products::isWidenedAs(Formula::Id id, ElementType type) const {
  Operation *widening = formula[id].op;
  if (getInfo(type).kind == ElementKind::Float)
    return formula.findLoad(id)->buffer->element == graph::getScalarType(e.getContext(), type);
  return getInfo(type).kind == ElementKind::Unsigned
             ? llvm::isa_and_present<arith::ExtUIOp>(widening)
             : llvm::isa_and_present<arith::ExtSIOp>(widening);
}

Value Products::loadLhs(const Tile &tile, const Expr &row, ArrayRef<Expr> summed) {
  Formula::Point point = getPoint(tile, row, 0, summed);
  point.lanes = {};
  point.guards = compose(shape.lhsGuards, point.indices);
  return formula.evaluate(e, lhs, point);
}

void Products::forColumns(const Exprs &batch, const Expr &index, int64_t width,
                          llvm::function_ref<void(const Tile &)> body) {
  auto emitColumns = [&](const Expr &first, const Expr &count) {
    Tile tile{.batch = batch, .firstColumn = first};
    for (int64_t lane = 0; lane < std::min(width, count.getRange().max); lane += largest.lanes)
      tile.vectors.push_back(e.makeLanes(largest.lanes, minimum(count - lane, largest.lanes)));
    body(tile);
  };
  Expr whole = floorDiv(shape.columns, width);
  Expr rest = mod(shape.columns, width);
  e.when(index < whole, [&] { emitColumns(index * width, width); });
  if (rest != 0)
    e.when(index >= whole, [&] { emitColumns((rest.isConstant() ? whole : index) * width, rest); });
}

Values Products::getZeroSums(const Tile &tile) {
  return Values(tile.rows * tile.vectors.size(),
                e.broadcast(e.constant(e.getZeroAttr(element)), largest.lanes));
}

Values Products::addPieces(const Tile &tile, ArrayRef<Expr> extents, int64_t step,
                           codegen::LongSums::Piece piece) {
  return element.isInteger() ? piece(Exprs(extents.size()), Exprs(extents))
                             : longSums.add(extents, step, getZeroSums(tile), piece);
}

bool Products::isPerColumn(Formula::Id id) const {
  Exprs box = shape.batch;
  llvm::append_range(box, shape.rows);
  llvm::append_range(box, shape.getSummedExtents());
  box.push_back(shape.columns);
  Exprs indices = getIndices(box);
  return !formula.dependsOn(id, epilogue.input) &&
         llvm::all_of(llvm::seq(shape.batch.size(), shape.batch.size() + shape.rows.size()),
                      [&](size_t axis) { return formula.isUniform(id, indices, int64_t(axis)); });
}

Formula::Id Products::findBiased() const {
  for (Formula::Id last = epilogue.input;;) {
    auto users = llvm::filter_to_vector(llvm::seq_inclusive(last, epilogue.result), [&](auto id) {
      return llvm::is_contained(formula[id].operands, last);
    });
    if (users.size() != 1 || !llvm::isa_and_present<arith::AddIOp>(formula[users[0]].op))
      return last;
    ArrayRef<Formula::Id> terms = formula[users[0]].operands;
    if (!isPerColumn(terms[terms[0] == last]))
      return last;
    last = users[0];
  }
}

Values Products::getBiases(const Tile &tile) {
  Values sums = getZeroSums(tile);
  Formula::Id biased = findBiased();
  for (size_t vector = 0; vector < tile.vectors.size(); ++vector) {
    Formula::Point point = getPoint(tile, 0, vector);
    point.values[epilogue.input] = sums[vector];
    Value bias = formula.evaluate(e, biased, point);
    for (int64_t row = 0; row < tile.rows; ++row)
      sums[row * tile.vectors.size() + vector] = bias;
  }
  return sums;
}

Tile Products::joinVectors(const Tile &tile) {
  const Formula::Node &place = formula[epilogue.place];
  if (graph::getByteWidth(place.buffer->element) >= graph::getByteWidth(element) ||
      place.exprs[0].getStride(shape.getColumnAxis()) != Expr(1))
    return tile;
  Tile joined = tile;
  joined.vectors.clear();
  auto isWhole = [](const Lanes &lanes) { return lanes.count == lanes.width; };
  for (ArrayRef<Lanes> rest = tile.vectors; !rest.empty();) {
    auto whole = std::min<size_t>(rest.take_while(isWhole).size(), joinedLanes / largest.lanes);
    auto count = int64_t(llvm::bit_floor(std::max<size_t>(whole, 1)));
    joined.vectors.push_back(
        count == 1 ? rest.front() : e.makeLanes(count * largest.lanes, count * largest.lanes));
    rest = rest.drop_front(count);
  }
  return joined;
}

SmallVector<Formula::Emitted, 4> Products::evaluatePerColumn(const Tile &tile, bool withLoads) {
  SmallVector<Formula::Emitted, 4> shared(tile.vectors.size());
  for (Formula::Id id = epilogue.input + 1; tile.rows > 1 && id < epilogue.result; ++id) {
    bool isArithmetic = formula[id].op && !formula[id].operands.empty();
    if (!(isArithmetic || (withLoads && formula[id].kind == Formula::Node::Load)) ||
        !isPerColumn(id))
      continue;
    for (auto [vector, values] : llvm::enumerate(shared)) {
      Formula::Point point = getPoint(tile, 0, vector);
      point.values = values;
      values[id] = formula.evaluate(e, id, point);
    }
  }
  return shared;
}

void Products::emitEpilogue(const Tile &tile, ValueRange sums, bool areBiased) {
  Formula::Id input = areBiased ? findBiased() : epilogue.input;
  Tile joined = joinVectors(tile);
  size_t vectors = joined.vectors.size();
  int64_t width = countLanes(tile, tile.vectors.size());
  bool hasRoom = (std::ssize(sums) <= sumsInFlight || (hasSpareRegisters && element.isInteger())) &&
                 formula.getCost() < minChainCost;
  bool isUnrolled = formula.getCost() <= maxUnrolledEpilogueCost || tile.rows == 1 || hasRoom;
  // A load costs a row no more than a register that may spill. But requantisation has work of its
  // own to do on each column's numbers, which LLVM can share only if the loads are shared.
  SmallVector<Formula::Emitted, 4> shared =
      evaluatePerColumn(joined, element.isInteger() && (hasRoom || !isUnrolled));

  // All loads come before the stores, which LLVM could not move them past.
  auto storeRows = [&](const Expr &first, ValueRange rowSums) {
    SmallVector<Formula::Point, 4> points;
    for (auto [index, sum] : llvm::enumerate(rowSums)) {
      points.push_back(getPoint(joined, first + int64_t(index / vectors), index % vectors));
      points.back().values = shared[index % vectors];
      points.back().values[input] = sum;
      formula.evaluate(e, epilogue.result, points.back());
    }
    for (Formula::Point &point : points)
      formula.store(e, point.values[epilogue.result], epilogue.place, point);
  };
  // A row that is repeated must not read its own result, where that has replaced an operand.
  auto emitRows = [&](const Expr &first, ValueRange rowSums) {
    if (!tile.mayOverhang || first == 0)
      return storeRows(first, rowSums);
    e.when(tile.firstRow + first < product(shape.rows), [&] { storeRows(first, rowSums); });
  };

  if (isUnrolled) {
    for (int64_t row = 0; row < tile.rows; ++row) {
      Values rowSums;
      for (auto [vector, lanes] : llvm::enumerate(joined.vectors))
        rowSums.push_back(
            concatenate(e, sums.slice((row * width + countLanes(joined, vector)) / largest.lanes,
                                      lanes.width / largest.lanes)));
      emitRows(row, rowSums);
    }
    return;
  }

  if (!storedTile)
    storedTile = e.allocate(element, largest.rows * largest.getPanelWidth());
  for (auto [index, value] : llvm::enumerate(sums))
    storeVector(e, value, *storedTile, int64_t(index) * largest.lanes);
  auto emitStored = [&](const Expr &first, int64_t count) {
    Values rowSums;
    for (int64_t row = 0; row < count; ++row)
      for (auto [vector, lanes] : llvm::enumerate(joined.vectors))
        rowSums.push_back(loadVector(
            e, *storedTile, (first + row) * width + countLanes(joined, vector), lanes.width));
    emitRows(first, rowSums);
  };
  int64_t group =
      formula.getCost() < minChainCost
          ? 1
          : std::clamp<int64_t>(codegen::chainsAtOnce / std::ssize(tile.vectors), 1, tile.rows);
  e.loopRuns(tile.rows, group, emitStored);
}

} // namespace tencast::cpu
