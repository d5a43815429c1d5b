// The emitters of Winograd's transforms. The products between them are an ordinary dot.
//
//     for square in this task's squares:
//       for vector in the channels:
//         load the square, multiply it by a matrix from both sides, and store it
//
// The first also bounds each square, and the last convolves it directly if those bounds do not
// vouch for its outputs.
#include "graph/Winograd.h"

#include "backends/cpu/kernels/Emitters.h"
#include "codegen/LongSums.h"
#include "graph/Builder.h"

namespace tencast::cpu {
namespace {

using Matrix = graph::WinogradMatrices::Matrix;
using graph::WinogradPoints;

constexpr int64_t windowSize = 3;

Value emitWeightedSum(Emitter &e, ArrayRef<double> weights, ValueRange vectors, int64_t width) {
  auto getWeight = [&](size_t i) { return e.splat(float(weights[i]), width); };
  // Starting from a weight of 1 saves a multiplication.
  const double *one = llvm::find(weights, 1.0);
  Value sum = one == weights.end() ? nullptr : e.broadcast(vectors[one - weights.begin()], width);
  for (size_t i = 0; i < weights.size(); ++i)
    if (weights[i] != 0 && &weights[i] != one)
      sum = sum ? e.multiplyAdd(getWeight(i), vectors[i], sum)
                : e.op<arith::MulFOp>(getWeight(i), e.broadcast(vectors[i], width));
  return sum;
}

/// `matrix * square * transpose(matrix)`, where the square is read and written element by element.
void emitTransform(Emitter &e, const Matrix &matrix, int64_t width,
                   llvm::function_ref<Value(int64_t, int64_t)> read,
                   llvm::function_ref<void(int64_t, int64_t, Value)> write) {
  int64_t size = std::ssize(matrix[0]);
  SmallVector<Values> columns(matrix.size());
  for (int64_t i = 0; i < size; ++i) {
    Values row;
    for (int64_t j = 0; j < size; ++j)
      row.push_back(read(i, j));
    for (auto [column, weights] : llvm::zip_equal(columns, matrix))
      column.push_back(emitWeightedSum(e, weights, row, width));
  }
  for (int64_t j = 0; j < std::ssize(matrix); ++j)
    for (int64_t i = 0; i < std::ssize(matrix); ++i)
      write(i, j, emitWeightedSum(e, matrix[i], columns[j], width));
}

/// Calls `body` with `[image, square down, square across, channel]`, and returns the task count.
Expr forEachSquare(Emitter &e, const Kernel &kernel, Operation *op, Value squares,
                   llvm::function_ref<void(const Exprs &, const Lanes &)> body) {
  auto tiling = getSchedule<WinogradSchedule>(op);
  ArrayRef<Expr> shape = graph::getShape(squares);
  return kernel.forEachInTask(e, shape.slice(1, 3), tiling.taskTiles, [&](const Exprs &square) {
    e.loopVectors(shape.back(), tiling.lanes, {},
                  [&](const Expr &channel, const Lanes &lanes, ValueRange) {
                    body({square[0], square[1], square[2], channel}, lanes);
                    return Values();
                  });
  });
}

/// The image's factors of the ceiling and the floor, gathered while a square is read row by row.
class SquareBounds {
public:
  /// `inside` is how many outputs exist from the square's first on, down and across.
  SquareBounds(Emitter &e, int64_t tile, int64_t width, Exprs inside)
      : e(e), tile(tile), width(width), inside(std::move(inside)) {}

  void add(Value pixel) {
    Value size = e.op<math::AbsFOp>(e.broadcast(pixel, width));
    // As an integer, a NaN is larger than any other magnitude.
    Value bits = e.op<arith::BitcastOp>(mlir::VectorType::get(width, e.getI32Type()), size);
    largest = largest ? e.op<arith::MaxSIOp>(largest, bits) : bits;
    row.push_back(size);
    if (std::ssize(row) < tile + 2)
      return;
    rowSums.push_back(addNeighbours(std::exchange(row, {})));
    if (std::ssize(rowSums) < windowSize)
      return;
    Values windows = codegen::LongSums::addEach(
        e, codegen::LongSums::addEach(e, rowSums.end()[-3], rowSums.end()[-2]), rowSums.back());
    int64_t down = std::ssize(rowSums) - windowSize;
    lightest.resize(tile);
    for (auto [least, window] : llvm::zip_equal(lightest, windows))
      least = keepLess(least, window, down < inside[0]);
  }

  Value getCeiling() {
    Value least =
        e.op<arith::BitcastOp>(largest.getType(), e.splat(WinogradPoints::leastPixel, width));
    Value zero = e.constant(e.getZeroAttr(largest.getType()));
    Value bits = e.select(e.op<arith::CmpIOp>(arith::CmpIPredicate::eq, largest, zero), zero,
                          e.op<arith::MaxSIOp>(largest, least));
    Value size = e.op<arith::BitcastOp>(mlir::VectorType::get(width, e.getF32Type()), bits);
    return e.op<arith::MulFOp>(size, size);
  }

  Value getFloor() {
    Value least;
    for (auto [across, column] : llvm::enumerate(lightest))
      least = keepLess(least, column, int64_t(across) < inside[1]);
    return least;
  }

private:
  /// The sum of each three in a row. Two such sums share a pair.
  Values addNeighbours(ValueRange sizes) {
    Values sums;
    for (int64_t first = 0; first < tile; first += 2) {
      Value pair = e.op<arith::AddFOp>(sizes[first + 1], sizes[first + 2]);
      sums.push_back(e.op<arith::AddFOp>(pair, sizes[first]));
      sums.push_back(e.op<arith::AddFOp>(pair, sizes[first + 3]));
    }
    return sums;
  }

  /// `candidate` counts only if it `isInside` the image, or it is the first.
  Value keepLess(Value least, Value candidate, const Condition &isInside) {
    if (!least)
      return candidate;
    if (!llvm::all_of(isInside.guards, std::mem_fn(&Expr::isNonNegative))) {
      auto number = [&](float x) { return e.constant(e.getF32FloatAttr(x)); };
      Value penalty = e.select(e.holds(isInside), number(0), number(HUGE_VALF));
      candidate = e.op<arith::AddFOp>(candidate, e.broadcast(penalty, width));
    }
    return e.select(e.op<arith::CmpFOp>(arith::CmpFPredicate::OLT, candidate, least), candidate,
                    least);
  }

  Emitter &e;
  int64_t tile;
  int64_t width;
  Exprs inside;
  Value largest;
  Values row;
  SmallVector<Values> rowSums;
  Values lightest; ///< For each column of outputs.
};

class OutputTransformEmitter {
public:
  OutputTransformEmitter(Emitter &e, const Kernel &kernel, graph::WinogradOutputOp op)
      : e(e), kernel(kernel), op(op), tile(int64_t(op.getTile())), shape(op.getType().getShape()),
        width(getSchedule<WinogradSchedule>(op).lanes), formula(kernel),
        epilogue(formula.addEpilogue(op, getIndices(shape))),
        pixels(e.allocate(e.getF32Type(), tile * tile * width)), longSums(e, kernel) {}

  Expr emit() {
    return forEachSquare(e, kernel, op, op.getInput(),
                         [&](const Exprs &at, const Lanes &lanes) { emitSquare(at, lanes); });
  }

private:
  Value loadPixel(const Expr &i, const Expr &j) {
    Lanes all = e.makeLanes(width, width);
    return e.broadcast(e.load(pixels, (i * tile + j) * width + all.getIndex(), all), width);
  }
  void storePixel(const Expr &i, const Expr &j, Value value) {
    Lanes all = e.makeLanes(width, width);
    e.store(value, pixels, (i * tile + j) * width + all.getIndex(), all);
  }

  void emitSquare(const Exprs &at, const Lanes &lanes) {
    const Buffer &squares = kernel.buffers.at(op.getInput());
    auto loadPoint = [&](int64_t point) {
      Expr offset = getOffset({point, at[0], at[1], at[2], at[3]}, squares.strides);
      return e.broadcast(e.load(squares, offset, lanes), width);
    };
    emitTransform(
        e, graph::WinogradMatrices(tile).output, width,
        [&](int64_t i, int64_t j) { return loadPoint(i * (tile + 2) + j); },
        [&](int64_t i, int64_t j, Value value) { storePixel(i, j, value); });

    WinogradPoints points(tile);
    Value floor = loadPoint(points.floor);
    Value margin =
        e.op<arith::SubFOp>(e.op<arith::MulFOp>(floor, floor), loadPoint(points.ceiling));
    Value isDoubtful = e.op<arith::CmpFOp>(arith::CmpFPredicate::ULT, margin, e.splat(0, width));
    Exprs inside{minimum(tile, shape[1] - at[1] * tile), minimum(tile, shape[2] - at[2] * tile)};
    e.when(e.any(isDoubtful, lanes), [&] {
      e.loop(inside[0], [&](const Expr &row) { convolveRow(at, at[3] - lanes.getIndex(), row); });
    });

    e.loops(inside, {}, [&](const Exprs &pixel, ValueRange) {
      Formula::Point point{{at[0], at[1] * tile + pixel[0], at[2] * tile + pixel[1], at[3]}, lanes};
      point.values[epilogue.input] = loadPixel(pixel[0], pixel[1]);
      formula.store(e, formula.evaluate(e, epilogue.result, point), epilogue.place, point);
      return Values();
    });
  }

  /// Each pixel has a sum for each tap across, so that there are enough to hide their latency.
  void convolveRow(const Exprs &at, const Expr &firstChannel, const Expr &row) {
    const Buffer &image = kernel.buffers.at(op.getImage());
    const Buffer &filter = kernel.buffers.at(op.getFilter());
    ArrayRef<Expr> extents = graph::getShape(op.getImage());
    Values zeros(tile * windowSize, e.splat(0, width));
    auto addTaps = [&](const Expr &down, const Expr &start, const Expr &count, ValueRange from) {
      // For padding, the channels come from a row of zeros, so the inner loop has no bounds test.
      SmallVector<Buffer> line;
      for (int64_t j = 0; j < tile + 2; ++j) {
        Exprs pixel{at[0], at[1] * tile + row + down - op.getPadding()[0],
                    at[2] * tile + j - op.getPadding()[1], 0};
        Exprs guards = graph::getBoundsGuards(ArrayRef(pixel).slice(1, 2), extents.slice(1, 2));
        line.push_back({e.getGuardedAddress(image, getOffset(pixel, image.strides), guards,
                                            extents.back().getConstantTerm()),
                        image.element});
      }
      return e.loop(count, from, [&](const Expr &step, Values sums) {
        Lanes all = e.makeLanes(width, width);
        Values inputs;
        for (const Buffer &pixel : line)
          inputs.push_back(e.broadcast(e.load(pixel, start + step), width));
        for (int64_t across = 0; across < windowSize; ++across) {
          Exprs tap{floorDiv(firstChannel, graph::winogradPanelWidth), down, start + step, across,
                    mod(firstChannel, graph::winogradPanelWidth) + all.getIndex()};
          Value weights = e.load(filter, getOffset(tap, filter.strides), all);
          for (int64_t j = 0; j < tile; ++j) {
            Value &sum = sums[j * windowSize + across];
            sum = e.multiplyAdd(inputs[j + across], weights, sum);
          }
        }
        return sums;
      });
    };
    auto addPiece = [&](const Exprs &starts, const Exprs &counts) {
      return e.loop(counts[0], zeros, [&](const Expr &down, ValueRange partial) {
        return addTaps(starts[0] + down, starts[1], counts[1], partial);
      });
    };
    Values sums = longSums.add({windowSize, extents.back()}, 1, zeros, addPiece);
    for (int64_t j = 0; j < tile; ++j) {
      ValueRange own = ValueRange(sums).slice(j * windowSize, windowSize);
      storePixel(row, j, e.op<arith::AddFOp>(e.op<arith::AddFOp>(own[0], own[1]), own[2]));
    }
  }

  Emitter &e;
  const Kernel &kernel;
  graph::WinogradOutputOp op;
  int64_t tile;
  ArrayRef<Expr> shape;
  int64_t width;
  Formula formula;
  Formula::Epilogue epilogue;
  /// A square's outputs wait here, since one at the edge is only partly inside the image.
  Buffer pixels;
  codegen::LongSums longSums;
};

} // namespace

Expr emitWinogradInput(Emitter &e, const Kernel &kernel, Operation *transform) {
  auto op = cast<graph::WinogradInputOp>(transform);
  auto tile = int64_t(op.getTile());
  const Buffer &image = kernel.buffers.at(op.getInput());
  const Buffer &squares = kernel.buffers.at(op);
  return forEachSquare(e, kernel, op, op, [&](const Exprs &at, const Lanes &lanes) {
    SquareBounds bounds(e, tile, lanes.width,
                        {op.getOutputs()[0] - at[1] * tile, op.getOutputs()[1] - at[2] * tile});
    auto read = [&](int64_t i, int64_t j) {
      Exprs pixel{at[0], at[1] * tile + i - op.getPadding()[0],
                  at[2] * tile + j - op.getPadding()[1], at[3]};
      Exprs guards = graph::getBoundsGuards(ArrayRef(pixel).slice(1, 2),
                                            graph::getShape(op.getInput()).slice(1, 2));
      Value value = e.load(image, getOffset(pixel, image.strides), lanes, guards);
      bounds.add(value);
      return value;
    };
    auto storePoint = [&](int64_t point, Value value) {
      e.store(value, squares, getOffset({point, at[0], at[1], at[2], at[3]}, squares.strides),
              lanes);
    };
    emitTransform(e, graph::WinogradMatrices(tile).input, lanes.width, read,
                  [&](int64_t i, int64_t j, Value value) {
                    if (i == 0 && j == 0) {
                      storePoint(WinogradPoints(tile).ceiling, bounds.getCeiling());
                      storePoint(WinogradPoints(tile).floor, bounds.getFloor());
                    }
                    storePoint(i * (tile + 2) + j, value);
                  });
  });
}

Expr emitWinogradOutput(Emitter &e, const Kernel &kernel, Operation *transform) {
  return OutputTransformEmitter(e, kernel, cast<graph::WinogradOutputOp>(transform)).emit();
}

} // namespace tencast::cpu
