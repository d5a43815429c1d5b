// The emitter of Fourier transforms. Each lane takes a line, so no butterfly needs a shuffle, and
// its twiddles are scalars. Where the lines lie along memory, squares of them are transposed.
//
//     for item in task:
//       for index, for vector in item: slots[vector, index] = operands[lines, index]
//       for vector in item: stages(slots[vector])
//       for index, for vector in item: results[lines, index] = epilogue(slots[vector, index])
//
// The first and the last stage may do those copies themselves. The last item, and the last square,
// overlap the one before them, so that only an axis shorter than one vector needs masks.
#include "backends/cpu/kernels/FourierStages.h"
#include "codegen/FourierMaps.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include "tencast.h"

namespace tencast::cpu {
namespace {

class FourierEmitter {
public:
  FourierEmitter(Emitter &e, const Kernel &kernel, graph::FourierOp op)
      : e(e), kernel(kernel), op(op), shape(op), maps(kernel, op),
        schedule(getSchedule<FourierSchedule>(op)), laneAxis(schedule.laneAxis),
        width(schedule.lanes), extent(shape.lines[laneAxis]), count(minimum(extent, width)),
        vectors(provablyLess(width * schedule.blockVectors - 1, extent) ? schedule.blockVectors
                                                                        : 1),
        vectorElements(FourierStages::countSlots(shape) * width) {}

  Expr emit() {
    slots = schedule.usesScratch ? Buffer{kernel.scratch, shape.element}
                                 : e.allocate(shape.element, vectors * vectorElements);
    slots.alignment =
        std::min<int64_t>(width * graph::getByteWidth(shape.element), TENCAST_ALIGNMENT);
    Exprs items = shape.lines;
    items[laneAxis] = ceilDiv(extent, width * vectors);
    Expr perTask = schedule.taskItems;
    if (schedule.usesScratch)
      perTask = maximum(perTask, ceilDiv(product(items), schedule.maxTasks));
    return kernel.forEachInTask(e, items, perTask, [&](Exprs item) {
      item[laneAxis] = getStart(item[laneAxis], width * vectors, extent);
      transformItem(item);
    });
  }

private:
  /// Neighbouring elements, one in each lane.
  struct Vector {
    Exprs first;
    int64_t axis;
    Expr count;
  };

  Expr getStart(const Expr &run, int64_t length, const Expr &total) {
    if (run == 0 || divideExactly(total, length))
      return run * length;
    return e.define(maximum(minimum(run * length, total - length), 0), total);
  }

  void transformItem(const Exprs &item) {
    bool mustStage = vectors > 1 || !count.isConstant();
    auto stages = [&](const FourierSchedule::Side &side, graph::FourierShape::Kind holdsBins) {
      return mustStage || side.isStaged || side.isTransposed || shape.kind == holdsBins;
    };
    bool stagesInput = stages(schedule.input, graph::FourierShape::ToReal);
    bool stagesOutput = stages(schedule.output, graph::FourierShape::FromReal);
    if (stagesInput)
      copyOperands(item);
    auto loadLines = [&](const Expr &index) { return load(acrossLines(item, 0, index, count)); };
    auto storeLines = [&](const Expr &index, ValueRange parts) {
      store(acrossLines(item, 0, index, count), parts);
    };
    e.loop(vectors, [&](const Expr &vector) {
      getStages(vector).run(stagesInput ? nullptr : FourierStages::Load(loadLines),
                            stagesOutput ? nullptr : FourierStages::Store(storeLines));
    });
    if (stagesOutput)
      copyResults(item);
  }

  FourierStages getStages(const Expr &vector) {
    Buffer own = slots;
    own.pointer = e.getAddress(slots, vector * vectorElements);
    return {e, shape, schedule, own};
  }

  Vector acrossLines(Exprs item, const Expr &vector, const Expr &index, const Expr &lines) const {
    item[laneAxis] += vector * width;
    item[shape.axis] = index;
    return {item, laneAxis, lines};
  }

  /// Visits each vector across the item's lines. Masks are slow on many CPUs, so where only a run
  /// can tell whether they are needed, there is code for both cases.
  void forEachVector(const Exprs &item, int64_t elements,
                     llvm::function_ref<void(FourierStages, const Expr &, const Vector &)> visit) {
    auto visitAll = [&](const Expr &lines) {
      e.loop(elements, [&](const Expr &index) {
        e.loop(vectors, [&](const Expr &vector) {
          visit(getStages(vector), index, acrossLines(item, vector, index, lines));
        });
      });
    };
    e.when(extent >= width, [&] { visitAll(width); });
    e.when(extent < width, [&] { visitAll(count); });
  }

  /// Visits each square of lines and elements, with a vector along each of its lines.
  void forEachSquare(const Exprs &item, int64_t elements,
                     llvm::function_ref<void(FourierStages, ArrayRef<Vector>)> visit) {
    e.loop(vectors, [&](const Expr &vector) {
      e.loop(ceilDiv(elements, width), [&](const Expr &square) {
        Exprs first = item;
        first[shape.axis] = getStart(square, width, elements);
        SmallVector<Vector> rows;
        for (int64_t line : llvm::seq(count.asConstant().value_or(width))) {
          Expr own = item[laneAxis] + vector * width + line;
          first[laneAxis] = count.isConstant() ? own : e.define(minimum(own, extent - 1), extent);
          rows.push_back({first, shape.axis, std::min(elements, width)});
        }
        visit(getStages(vector), rows);
      });
    });
  }

  /// For each part, the columns of the square whose first rows are given.
  SmallVector<Values> transpose(ArrayRef<Values> rows) {
    SmallVector<Values> columns(width);
    for (size_t part : llvm::seq(rows[0].size())) {
      Values square(width, rows[0][part]);
      for (auto [own, row] : llvm::zip(square, rows))
        own = row[part];
      for (auto [column, values] : llvm::zip_equal(columns, e.transpose(square)))
        column.push_back(values);
    }
    return columns;
  }

  void copyOperands(const Exprs &item) {
    int64_t elements = graph::getShape(op.getOperand(0))[shape.axis].getConstantTerm();
    if (!schedule.input.isTransposed || width == 1)
      return forEachVector(item, elements,
                           [&](FourierStages stages, const Expr &index, const Vector &at) {
                             stages.put(index, load(at));
                           });
    forEachSquare(item, elements, [&](FourierStages stages, ArrayRef<Vector> rows) {
      SmallVector<Values> columns =
          transpose(llvm::map_to_vector(rows, [&](const Vector &row) { return load(row); }));
      for (int64_t index : llvm::seq(std::min(elements, width)))
        stages.put(rows[0].first[shape.axis] + index, columns[index]);
    });
  }

  void copyResults(const Exprs &item) {
    int64_t elements = graph::getShape(op.getResult(0))[shape.axis].getConstantTerm();
    if (!schedule.output.isTransposed || width == 1)
      return forEachVector(item, elements,
                           [&](FourierStages stages, const Expr &index, const Vector &at) {
                             store(at, stages.get(index));
                           });
    forEachSquare(item, elements, [&](FourierStages stages, ArrayRef<Vector> rows) {
      SmallVector<Values> columns;
      for (int64_t index : llvm::seq(std::min(elements, width)))
        columns.push_back(stages.get(rows[0].first[shape.axis] + index));
      for (auto [row, parts] : llvm::zip(rows, transpose(columns)))
        store(row, parts);
    });
  }

  Formula::Point getPoint(const Vector &at) {
    Formula::Point point{at.first, width == 1 ? Lanes() : e.makeLanes(width, at.count)};
    point.indices[at.axis] += point.lanes.getIndex();
    return point;
  }

  Value spread(Value value) { return width == 1 ? value : e.broadcast(value, width); }

  Values load(const Vector &at) {
    Formula::Point point = getPoint(at);
    return llvm::map_to_vector<4>(
        maps.operands, [&](Formula::Id id) { return spread(maps.before.evaluate(e, id, point)); });
  }

  /// Computes all the outputs before it stores any, since one may lie where another reads.
  void store(const Vector &at, ValueRange parts) {
    std::array<Formula::Point, 2> points;
    for (auto [which, point] : llvm::enumerate(points)) {
      point = getPoint(at);
      point.indices.push_back(int64_t(which));
      for (auto [id, part] : llvm::zip_equal(maps.results, parts))
        point.values[id] = part;
    }
    SmallVector<Values> elements;
    for (const codegen::FourierMaps::Output &output : maps.outputs) {
      Values &own = elements.emplace_back();
      for (Formula::Point &point : llvm::drop_end(points, !output.isPaired))
        own.push_back(spread(maps.after.evaluate(e, output.element, point)));
    }
    for (auto [output, own] : llvm::zip_equal(maps.outputs, elements)) {
      if (output.isPaired && width > 1)
        storePairs(at, output.place, own[0], own[1]);
      else
        for (auto [value, point] : llvm::zip(own, points))
          maps.after.store(e, value, output.place, point);
    }
  }

  void storePairs(const Vector &at, Formula::Id place, Value first, Value second) {
    auto picks = llvm::map_to_vector(llvm::seq(2 * width),
                                     [&](int64_t lane) { return (lane % 2 * width) + (lane / 2); });
    Lanes lanes = e.makeLanes(2 * width, at.count * 2);
    Exprs indices = at.first;
    indices[at.axis] += floorDiv(lanes.getIndex(), 2);
    indices.push_back(mod(lanes.getIndex(), 2));
    const Formula::Node &node = maps.after[place];
    e.store(e.op<mlir::vector::ShuffleOp>(first, second, picks), *node.buffer,
            node.exprs[0].compose(indices).recombine(), lanes);
  }

  Emitter &e;
  const Kernel &kernel;
  graph::FourierOp op;
  graph::FourierShape shape;
  codegen::FourierMaps maps;
  FourierSchedule schedule;
  int64_t laneAxis;
  int64_t width;
  Expr extent;     ///< Of the lanes' axis.
  Expr count;      ///< The lanes in use.
  int64_t vectors; ///< In an item.
  int64_t vectorElements;
  Buffer slots;
};

} // namespace

Expr emitFourier(Emitter &e, const Kernel &kernel, Operation *op) {
  return FourierEmitter(e, kernel, cast<graph::FourierOp>(op)).emit();
}

} // namespace tencast::cpu
