// The emitter of integer dots and convolutions on CPUs with no vectors of floats.
//
//     for part in this task's:
//       copy a block of rows to the stack, where a row is a window with its padding
//       for block of columns in the part:
//         for tile in the block:
//           for step along the depth:
//             sums[row, column] += dot(a group of the row, a group of the column)
//           store the sums on the stack
//         for column in the block:
//           for row in the block:
//             epilogue(sum)
//
// The sums are scalars. They pass through memory so that the products and the epilogue each have
// all of the few registers. Rows that are too long for the stack are copied in chunks, for each
// block of columns again.
#include "backends/cpu/kernels/WindowCopy.h"
#include "graph/Contraction.h"
#include "graph/Ranges.h"

namespace tencast::cpu {
namespace {

namespace LLVM = codegen::LLVM;

class Im2colEmitter {
public:
  Im2colEmitter(Emitter &e, const Kernel &kernel, graph::DotOp dot)
      : e(e), kernel(kernel), schedule(getSchedule<Im2colSchedule>(dot)), shape(dot),
        rows(product(shape.rows)), depth(shape.depth.getConstantTerm()),
        columns(shape.columns.getConstantTerm()), copier(e, kernel, dot, schedule),
        formula(kernel) {
    Exprs extents = shape.batch;
    extents.append({rows, depth, columns});
    box = getIndices(extents);
    Exprs at(ArrayRef(box).drop_back(3));
    llvm::append_range(at, delinearize(box.end()[-3], shape.rows));
    at.append({box.end()[-2], box.back()});
    weights = formula.add(dot.getRhs(), compose(shape.rhsPosition, at));
    epilogue = formula.addEpilogue(dot, compose(shape.resultPosition, at));
    if (const Formula::Node *load = formula.findLoad(weights);
        load && load->exprs.size() == 1 && load->operands.empty() &&
        !load->buffer->element.isInteger(1) &&
        llvm::isa_and_present<arith::ExtSIOp>(formula[weights].op))
      stored = load;

    Interval range = graph::getValueRange(dot.getLhs());
    unsigned bits = graph::fitsSigned(range, 8) ? 8 : graph::fitsSigned(range, 16) ? 16 : 32;
    instruction = findInstruction(bits);
    group = instruction ? schedule.getGroup() : 1;
    chunkLength =
        schedule.chunkLines ? std::min(schedule.chunkLines * schedule.lineLength, depth) : depth;
    stride = int64_t(llvm::alignTo(chunkLength, std::max<int64_t>(group, 4)));
    Type element = e.getIntegerType(instruction ? 8 * getInfo(instruction->lhs).bytes : bits);
    copied = allocate(element, schedule.blockRows * stride);
    if (takesPairs())
      unpaired = allocate(e.getIntegerType(bits), stride);
    sums = allocate(e.getI32Type(), schedule.blockRows * schedule.blockColumns);
  }

  Expr emit() {
    int64_t blocks = llvm::divideCeilSigned(columns, schedule.blockColumns);
    Exprs parts = shape.batch;
    parts.append({ceilDiv(rows, schedule.blockRows), ceilDiv(blocks, schedule.partBlocks)});
    return kernel.forEachInTask(e, parts, schedule.taskParts, [&](const Exprs &part) {
      batch.assign(ArrayRef(part).drop_back(2));
      firstRow = part.end()[-2] * schedule.blockRows;
      rowCount = minimum(schedule.blockRows, rows - firstRow);
      if (chunkLength == depth)
        copyRows(0);
      Expr firstBlock = part.back() * schedule.partBlocks;
      int64_t whole = columns / schedule.blockColumns;
      e.loop(minimum(schedule.partBlocks, whole - firstBlock), [&](const Expr &block) {
        emitBlock(e.define(firstBlock + block, whole) * schedule.blockColumns,
                  schedule.blockColumns);
      });
      if (whole < blocks)
        e.when(firstBlock + schedule.partBlocks >= blocks,
               [&] { emitBlock(whole * schedule.blockColumns, columns % schedule.blockColumns); });
    });
  }

private:
  bool takesPairs() const { return instruction && instruction->depth == 2; }

  /// With no more alignment than a word's, the frame needs no pointer of its own.
  Buffer allocate(Type element, int64_t count) {
    Buffer buffer = e.allocate(element, count);
    buffer.pointer.getDefiningOp<LLVM::AllocaOp>().setAlignment(sizeof(int32_t));
    return buffer;
  }

  Exprs locate(const Expr &row, const Expr &term, const Expr &column) const {
    Exprs at = batch;
    at.append({row, term, column});
    return at;
  }

  /// Null for a plain multiply-add, which also serves where a skipped rewrite has left an operand
  /// unfit for the schedule's instruction.
  const MatrixInstruction *findInstruction(unsigned lhsBits) const {
    const MatrixInstruction *chosen = getInstruction(schedule.instruction);
    if (!chosen || chosen->depth == 1 || lhsBits > 8 * getInfo(chosen->lhs).bytes || !stored ||
        graph::getByteWidth(stored->buffer->element) >
            (chosen->depth == 2 ? 1 : getInfo(chosen->rhs).bytes))
      return nullptr;
    // Each group must be contiguous, and the last must exist as a whole.
    int64_t length = schedule.getGroup();
    Exprs at = box;
    int64_t inner = std::ssize(box);
    at.end()[-2] =
        Expr::index(inner + 1, ceilDiv(depth, length)) * length + Expr::index(inner, length);
    Expr offset = stored->exprs[0].compose(at);
    bool isReadable = depth % length == 0 || divideExactly(stored->buffer->readable, length);
    at.end()[-2] += -Expr::index(inner, length);
    bool isAligned = depth % length == 0 || divideExactly(stored->exprs[0].compose(at), length);
    return offset.getStride(inner) == Expr(1) && isReadable && isAligned ? chosen : nullptr;
  }

  Expr getLength(const Expr &chunk) const {
    return depth % chunkLength == 0 ? chunkLength
                                    : minimum(chunkLength, depth - chunk * chunkLength);
  }

  void copyRows(const Expr &chunk) {
    e.loop(rowCount, [&](const Expr &row) {
      const Buffer &target = takesPairs() ? unpaired : copied;
      Expr start = takesPairs() ? 0 : row * stride;
      // Zeros fill the last group up.
      if (depth % group != 0) {
        Lanes lanes = e.makeLanes(group, group);
        e.store(e.constant(e.getZeroAttr(target.element)), target,
                start + (depth - 1) % chunkLength / group * group + lanes.getIndex(), lanes);
      }
      Exprs at = batch;
      at.push_back(e.define(firstRow + row, rows));
      copier.copy(at, chunk * schedule.chunkLines, ceilDiv(getLength(chunk), schedule.lineLength),
                  target, start);
      if (takesPairs())
        e.loop(ceilDiv(getLength(chunk), group), [&](const Expr &step) {
          for (auto [half, pair] : llvm::enumerate(loadPairs(unpaired, step * group)))
            LLVM::StoreOp::create(
                e, pair, e.getAddress(copied, row * stride + step * group + 2 * int64_t(half)),
                sizeof(int32_t));
        });
    });
  }

  Value int32(int64_t value) { return e.constant(e.getI32IntegerAttr(int32_t(value))); }

  Value loadWord(const Buffer &buffer, const Expr &offset, unsigned alignment = sizeof(int32_t)) {
    return e.op<LLVM::LoadOp>(e.getI32Type(), e.getAddress(buffer, offset), alignment);
  }

  Value call(StringRef intrinsic, ValueRange operands) {
    return e.op<LLVM::CallIntrinsicOp>(e.getI32Type(), e.getStringAttr(intrinsic), operands);
  }

  /// Four neighbours, as two words of 16-bit numbers: the even ones, and the odd ones. Arm widens
  /// bytes in that order.
  Values loadPairs(const Buffer &buffer, const Expr &offset, unsigned alignment = sizeof(int32_t)) {
    Value word = loadWord(buffer, offset, alignment);
    auto left = [&](Value x, int bits) { return e.op<arith::ShLIOp>(x, int32(bits)); };
    auto right = [&](Value x, int bits) { return e.op<arith::ShRUIOp>(x, int32(bits)); };
    auto join = [&](Value low, Value high) { return e.op<arith::OrIOp>(low, high); };
    if (buffer.element.isInteger(8))
      return {call("llvm.arm.sxtb16", word),
              call("llvm.arm.sxtb16", join(right(word, 8), left(word, 24)))};
    Value next = loadWord(buffer, offset + 2, alignment);
    return {join(right(left(word, 16), 16), left(next, 16)),
            join(right(word, 16), left(right(next, 16), 16))};
  }

  /// One group of a row. Like a column's, it has a value for each instruction that it takes.
  Values loadRow(const Buffer &buffer, const Expr &offset) {
    if (takesPairs())
      return {loadWord(buffer, offset), loadWord(buffer, offset + 2)};
    if (instruction)
      return {e.op<LLVM::LoadOp>(mlir::VectorType::get(group, buffer.element),
                                 e.getAddress(buffer, offset), sizeof(int32_t))};
    return {widen(e.load(buffer, offset), e.getI32Type())};
  }

  Values loadColumn(const Buffer &buffer, const Expr &offset) {
    if (takesPairs())
      return loadPairs(buffer, offset, /*alignment=*/1);
    if (!instruction)
      return {widen(e.load(buffer, offset), e.getI32Type())};
    Lanes lanes = e.makeLanes(group, group);
    return {widen(e.load(buffer, offset + lanes.getIndex(), lanes),
                  mlir::VectorType::get(group, copied.element))};
  }

  Value widen(Value numbers, Type type) {
    return numbers.getType() == type ? numbers : e.op<arith::ExtSIOp>(type, numbers);
  }

  /// Unless an empty instruction hides what a loop does to a pointer, LLVM trades it for a base and
  /// an index, and runs out of scalar registers.
  Value advance(Value pointer, Type element, const Expr &count) {
    pointer = e.getAddress({pointer, element}, count);
    if (schedule.epilogueLanes > 1)
      return pointer;
    return e.op<LLVM::InlineAsmOp>(pointer.getType(), pointer, "", "=r,0", false, false,
                                   LLVM::TailCallKind::None, nullptr, nullptr);
  }

  Value multiplyAdd(Value lhs, Value rhs, Value sum) {
    if (!instruction)
      return e.op<arith::AddIOp>(e.op<arith::MulIOp>(lhs, rhs), sum);
    // Helium's flags say: signed, adding, and with no lanes exchanged.
    return takesPairs()
               ? call(instruction->intrinsic, {lhs, rhs, sum})
               : call(instruction->intrinsic, {int32(0), int32(0), int32(0), sum, lhs, rhs});
  }

  /// `row` and `column` are in the block, whose first column is `first`.
  void emitTile(const Expr &chunk, const Expr &row, const Expr &first, const Expr &column,
                int64_t width) {
    auto getPlace = [&](int64_t index) {
      return (row + index / width) * schedule.blockColumns + column + index % width;
    };
    auto locateWeight = [&](const Expr &step, int64_t across) {
      return locate(0, chunk * chunkLength + step * group, first + column + across);
    };
    auto getOffset = [&](const Expr &step, int64_t across) {
      return stored ? stored->exprs[0].compose(locateWeight(step, across)) : 0;
    };
    // The sums are followed by where the step's inputs and weights lie.
    auto addSteps = [&](const Expr &firstStep, int64_t count, Values tile) {
      Buffer weightsThere{tile.pop_back_val(), stored ? stored->buffer->element : e.getI8Type()};
      Buffer rowsThere{tile.pop_back_val(), copied.element};
      for (int64_t step = 0; step < count; ++step) {
        SmallVector<Values, 4> factors;
        for (int64_t across = 0; across < width; ++across) {
          Formula::Point point{locateWeight(firstStep + step, across)};
          Expr offset = getOffset(firstStep + step, across) - getOffset(firstStep, 0);
          factors.push_back(stored ? loadColumn(weightsThere, offset)
                                   : Values{formula.evaluate(e, weights, point)});
        }
        for (int64_t down = 0; down < schedule.tileRows; ++down)
          for (auto [half, lhs] : llvm::enumerate(loadRow(rowsThere, down * stride + step * group)))
            for (int64_t across = 0; across < width; ++across)
              tile[down * width + across] =
                  multiplyAdd(lhs, factors[across][half], tile[down * width + across]);
      }
      tile.push_back(advance(rowsThere.pointer, rowsThere.element, count * group));
      tile.push_back(advance(weightsThere.pointer, weightsThere.element,
                             getOffset(firstStep + count, 0) - getOffset(firstStep, 0)));
      return tile;
    };
    Values tile;
    for (int64_t index = 0; index < schedule.tileRows * width; ++index)
      tile.push_back(chunkLength == depth ? int32(0) : e.load(sums, getPlace(index)));
    tile.push_back(e.getAddress(copied, row * stride));
    tile.push_back(stored ? e.getAddress(*stored->buffer, getOffset(0, 0)) : copied.pointer);
    Expr steps = ceilDiv(getLength(chunk), group);
    tile = e.loop(floorDiv(steps, schedule.unroll), tile, [&](const Expr &run, ValueRange partial) {
      return addSteps(run * schedule.unroll, schedule.unroll, partial);
    });
    Expr rest = mod(steps, schedule.unroll);
    if (rest.isConstant())
      tile = addSteps(steps - rest, rest.getConstantTerm(), tile);
    else
      tile = e.loop(rest, tile, [&](const Expr &step, ValueRange partial) {
        return addSteps(steps - rest + step, 1, partial);
      });
    tile.pop_back_n(2);
    for (auto [index, sum] : llvm::enumerate(tile))
      e.store(sum, sums, getPlace(int64_t(index)));
  }

  void emitBlock(const Expr &first, int64_t count) {
    if (chunkLength < depth)
      e.loop(sums.readable, [&](const Expr &index) { e.store(int32(0), sums, index); });
    e.loop(ceilDiv(depth, chunkLength), [&](const Expr &chunk) {
      if (chunkLength < depth)
        copyRows(chunk);
      // The last tile may reach past the rows. Nothing reads its further sums.
      e.loopRuns(count, schedule.tileColumns, [&](const Expr &column, int64_t width) {
        e.loop(ceilDiv(rowCount, schedule.tileRows), [&](const Expr &tile) {
          emitTile(chunk, tile * schedule.tileRows, first, column, width);
        });
      });
    });
    if (schedule.epilogueLanes == 1)
      return e.loop(count, [&](const Expr &column) { emitEpilogue(first, column, {}); });
    e.loopVectors(count, schedule.epilogueLanes, {},
                  [&](const Expr &column, const Lanes &lanes, ValueRange) {
                    emitEpilogue(first, column, lanes);
                    return Values();
                  });
  }

  void emitEpilogue(const Expr &first, const Expr &column, const Lanes &lanes) {
    // LLVM could not move these loads past the stores.
    Formula::Point shared{locate(0, 0, first + column), lanes};
    for (Formula::Id id = epilogue.input + 1; id < epilogue.result; ++id)
      if (!formula.dependsOn(id, epilogue.input) && formula.isUniform(id, box, std::ssize(batch)))
        formula.evaluate(e, id, shared);
    e.loop(rowCount, [&](const Expr &row) {
      Formula::Point point = shared;
      point.indices = locate(firstRow + row, 0, first + column);
      point.values[epilogue.input] = e.load(sums, row * schedule.blockColumns + column, lanes);
      formula.store(e, formula.evaluate(e, epilogue.result, point), epilogue.place, point);
    });
  }

  Emitter &e;
  const Kernel &kernel;
  Im2colSchedule schedule;
  graph::Contraction shape;
  Expr rows;
  int64_t depth;
  int64_t columns;
  WindowCopier copier;

  /// Over the indices of `box`: the batch's, the row, the term of the sum, and the column.
  Formula formula;
  Exprs box;
  Formula::Id weights;
  Formula::Epilogue epilogue;
  const Formula::Node *stored = nullptr; ///< The load that `weights` only widens, if it does.

  const MatrixInstruction *instruction;
  int64_t group;
  int64_t chunkLength;
  int64_t stride;  ///< From one copied row to the next.
  Buffer copied;   ///< In the instruction's type and order.
  Buffer unpaired; ///< One row, before it is put in that order.
  Buffer sums;

  // The part that the code is at.
  Exprs batch;
  Expr firstRow;
  Expr rowCount;
};

} // namespace

Expr emitIm2col(Emitter &e, const Kernel &kernel, Operation *dot) {
  return Im2colEmitter(e, kernel, cast<graph::DotOp>(dot)).emit();
}

} // namespace tencast::cpu
