// Computes keys a row at a time, and transposes those of a block.
#include "backends/cpu/kernels/ForestKeys.h"

namespace tencast::cpu {
namespace {

constexpr int64_t maxStagedStackBytes = 48 << 10;

/// The columns and that of the leaves, in whole vectors.
int64_t countBounds(graph::ForestOp op) {
  return int64_t(llvm::alignTo(graph::ForestShape(op).getColumns() + 1,
                               getSchedule<ForestSchedule>(op).lanes));
}

int64_t countRowWords(graph::ForestOp op) { return countBounds(op) * (op.getCategories() ? 2 : 1); }

int64_t countStagedWords(graph::ForestOp op) {
  auto plan = getSchedule<ForestSchedule>(op);
  int64_t rows = plan.blockRows == 1 ? 1 : plan.blockRows + plan.lanes;
  return plan.stagesKeys ? rows * countRowWords(op) : 0;
}

} // namespace

int64_t ForestKeys::getScratchBytes(graph::ForestOp op) {
  int64_t bytes = countStagedWords(op) * graph::getByteWidth(graph::getElementType(op.getKeys()));
  return bytes > maxStagedStackBytes ? bytes : 0;
}

ForestKeys::ForestKeys(Emitter &e, const Kernel &kernel, graph::ForestOp op,
                       const codegen::ForestCode &code)
    : e(e), op(op), code(code), plan(getSchedule<ForestSchedule>(op)), formula(kernel),
      firstMask(countBounds(op)), rowWords(countRowWords(op)) {
  for (Value tensor : std::array<Value, 2>{op.getKeys(), op.getCategories()})
    if (tensor)
      ids[tensor] = formula.add(tensor, getIndices(graph::getShape(tensor)));
  if (!plan.stagesKeys)
    return;
  Type word = graph::getElementType(op.getKeys());
  staged =
      getScratchBytes(op) ? Buffer{kernel.scratch, word} : e.allocate(word, countStagedWords(op));
  byRows = {e.getAddress(staged, plan.blockRows * rowWords), word};
}

Value ForestKeys::compute(Value tensor, const Expr &row, const Expr &column, const Lanes &lanes) {
  Formula::Point point{{row, column}, lanes};
  return formula.evaluate(e, ids.at(tensor), point);
}

void ForestKeys::stageRow(const Expr &row, const Buffer &buffer, const Expr &start) {
  auto integer = [&](int64_t value) { return e.constant(e.getIntegerAttr(buffer.element, value)); };
  // Whole vectors are stored, and what spills over is overwritten by the next columns. Only the
  // categories do not start on a vector, and might run past the row.
  e.loopVectors(code.shape.keys, plan.lanes, {},
                [&](const Expr &at, const Lanes &used, ValueRange) {
                  Lanes all = e.makeLanes(plan.lanes, plan.lanes);
                  Expr place = start + at - used.getIndex() + all.getIndex();
                  e.store(compute(op.getKeys(), row, at, used), buffer, place, all);
                  if (op.getCategories())
                    e.store(integer(-1), buffer, place + firstMask, all);
                  return Values();
                });
  e.loopVectors(
      code.shape.categories, plan.lanes, {}, [&](const Expr &at, const Lanes &used, ValueRange) {
        Expr place = start + code.shape.keys + at;
        e.store(integer(1), buffer, place, used);
        e.store(compute(op.getCategories(), row, at, used), buffer, place + firstMask, used);
        return Values();
      });
  e.store(integer(0), buffer, start + code.shape.getColumns());
  if (op.getCategories())
    e.store(integer(0), buffer, start + firstMask + code.shape.getColumns());
}

void ForestKeys::stage(const RowBlock &block) {
  if (!plan.stagesKeys)
    return;
  if (block.room == 1)
    return stageRow(block.first, staged, 0);
  int64_t lanes = plan.lanes;
  int64_t tileRows = lanes * plan.tileVectors;
  e.loop(ceilDiv(block.count, tileRows) * plan.tileVectors, [&](const Expr &vector) {
    e.loop(minimum(maximum(block.count - vector * lanes, 0), lanes), [&](const Expr &lane) {
      stageRow(e.define(block.first + vector * lanes + lane, code.shape.rows), byRows,
               lane * rowWords);
    });
    e.loop(rowWords / lanes, [&](const Expr &square) {
      Lanes all = e.makeLanes(lanes, lanes);
      Values rows;
      for (int64_t lane : llvm::seq(lanes))
        rows.push_back(e.broadcast(
            e.load(byRows, lane * rowWords + square * lanes + all.getIndex(), all), lanes));
      for (auto [index, column] : llvm::enumerate(e.transpose(rows)))
        e.store(column, staged,
                (square * lanes + int64_t(index)) * block.room + vector * lanes + all.getIndex(),
                all);
    });
  });
}

Value ForestKeys::loadBounds(const Expr &column, const RowBlock &block, const Expr &row,
                             const Lanes &lanes) {
  return e.load(staged, column * block.room + row, lanes);
}

Value ForestKeys::loadMasks(const Expr &column, const RowBlock &block, const Expr &row,
                            const Lanes &lanes) {
  return loadBounds(column + firstMask, block, row, lanes);
}

Value ForestKeys::takesSecond(const codegen::ForestCode::Node &node, const RowBlock &block,
                              const Expr &row) {
  if (!plan.stagesKeys) {
    Expr inAll = e.define(block.first + row, code.shape.rows);
    Value ifBranch = code.takesSecond(
        node, [&](Value tensor, const Expr &column) { return compute(tensor, inAll, column); });
    return e.op<arith::AndIOp>(ifBranch, e.holds(node.step > 0));
  }
  Value number = node.number;
  if (op.getCategories())
    number = e.op<arith::AndIOp>(number, loadMasks(node.column, block, row));
  return e.op<arith::CmpIOp>(arith::CmpIPredicate::ult, number,
                             loadBounds(node.column, block, row));
}

} // namespace tencast::cpu
