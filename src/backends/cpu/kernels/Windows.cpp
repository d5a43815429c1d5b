// The emitter of a sliding window's reads and of its update. Both copy runs along one axis, and a
// run that passes the end of a ring is two pieces:
//
//     if it is an update, and the window is no ring:  memmove the elements that stay
//     for run in the runs:
//       for piece in the run:
//         for tile in the piece:  load vectors, transpose them if the layouts differ, store them
//
// The last tile along an axis overlaps the one before it, and a short piece takes smaller tiles, so
// nothing needs a mask.
#include "graph/Windows.h"
#include "backends/cpu/kernels/Emitters.h"
#include "backends/cpu/schedule/Tasks.h"
#include "codegen/Rings.h"

#include <bit>

namespace tencast::cpu {
namespace {

/// A larger square would not stay in registers.
constexpr int64_t maxWindowSquare = 16;
/// The least that any vector unit loads at once.
constexpr int64_t minWindowLanes = 4;
/// For each vector: a load, a store, and its share of a transposition.
constexpr int64_t windowCopyWork = 4;

using Load = llvm::function_ref<Value(const Exprs &position, const Lanes &)>;
using Store = llvm::function_ref<void(Value, const Exprs &position, const Lanes &)>;

/// The innermost axis along which an offset is contiguous.
std::optional<int64_t> findContiguousAxis(const Expr &offset, ArrayRef<Expr> shape) {
  for (int64_t axis = std::ssize(shape) - 1; axis >= 0; --axis)
    if (shape[axis].getRange().max > 1 && offset.getStride(axis) == Expr(1))
      return axis;
  return std::nullopt;
}

/// Copies boxes between two layouts, which do not overlap.
struct TileCopier {
  Emitter &e;
  int64_t lanes;
  Exprs shape;     ///< That holds every box.
  int64_t runAxis; ///< The one along which boxes are often short.
  std::optional<int64_t> loadAxis;
  std::optional<int64_t> storeAxis;

  void copy(const Exprs &corner, const Exprs &extents, Load load, Store store) const {
    Expr shortest = 0;
    int64_t width = 1;
    if (loadAxis && storeAxis) {
      shortest = minimum(extents[*loadAxis], extents[*storeAxis]);
      int64_t most = loadAxis == storeAxis ? lanes : std::min(lanes, maxWindowSquare);
      width =
          int64_t(std::bit_floor(uint64_t(std::clamp<int64_t>(shortest.getRange().max, 1, most))));
    }
    Expr limit = shortest + 1;
    for (; width > 1; width = getNarrower(width)) {
      e.when(Condition{{shortest - width, limit - 1 - shortest}},
             [&] { copyVectors(corner, extents, width, load, store); });
      limit = width;
    }
    e.when(shortest < limit, [&] { copyScalars(corner, extents, load, store); });
  }

private:
  static int64_t getNarrower(int64_t width) {
    return width > maxWindowSquare ? maxWindowSquare : width > minWindowLanes ? minWindowLanes : 1;
  }

  /// No side of a tile is longer than the box. `order` lists the loops, outermost first.
  void forEachTile(const Exprs &corner, const Exprs &extents, ArrayRef<int64_t> sides,
                   ArrayRef<int64_t> order, llvm::function_ref<void(const Exprs &)> visit) const {
    Exprs counts = llvm::map_to_vector<4>(
        order, [&](int64_t axis) { return ceilDiv(extents[axis], sides[axis]); });
    e.loops(counts, {}, [&](const Exprs &tile, ValueRange) {
      Exprs at = corner;
      for (auto [axis, index] : llvm::zip_equal(order, tile)) {
        at[axis] += divideExactly(extents[axis], sides[axis])
                        ? index * sides[axis]
                        : minimum(index * sides[axis], extents[axis] - sides[axis]);
        at[axis] = e.define(at[axis], shape[axis] - sides[axis] + 1);
      }
      visit(at);
      return Values();
    });
  }

  void copyVectors(const Exprs &corner, const Exprs &extents, int64_t width, Load load,
                   Store store) const {
    int64_t from = loadAxis.value_or(0);
    int64_t to = storeAxis.value_or(0);
    SmallVector<int64_t> sides(shape.size(), 1);
    sides[from] = sides[to] = width;
    auto order = llvm::to_vector(llvm::seq<int64_t>(std::ssize(shape)));
    forEachTile(corner, extents, sides, order, [&](const Exprs &first) {
      Lanes all = e.makeLanes(width, width);
      auto getPosition = [&](int64_t along, int64_t across, int64_t row) {
        Exprs at = first;
        at[along] += all.getIndex();
        at[across] += row;
        return at;
      };
      Values rows;
      for (int64_t row = 0; row < (from == to ? 1 : width); ++row)
        rows.push_back(e.broadcast(load(getPosition(from, to, row), all), width));
      if (from != to)
        rows = e.transpose(rows);
      for (auto [row, vector] : llvm::enumerate(rows))
        store(vector, getPosition(to, from, int64_t(row)), all);
    });
  }

  /// The innermost fixed axis is unrolled, and a short run is the outermost loop.
  void copyScalars(const Exprs &corner, const Exprs &extents, Load load, Store store) const {
    SmallVector<int64_t> order{runAxis};
    int64_t unrolled = runAxis;
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      if (axis == runAxis)
        continue;
      order.push_back(axis);
      if (extents[axis].asConstant() > 1)
        unrolled = axis;
    }
    SmallVector<int64_t> sides(shape.size(), 1);
    if (unrolled != runAxis)
      sides[unrolled] = std::min(extents[unrolled].getConstantTerm(),
                                 std::clamp(lanes, minWindowLanes, maxWindowSquare));
    forEachTile(corner, extents, sides, order, [&](Exprs at) {
      for (int64_t index = 0; index < sides[unrolled]; ++index, at[unrolled] += 1)
        store(load(at, {}), at, {});
    });
  }
};

/// The axis that the tasks share out: the outermost, unless that is the window's.
std::optional<int64_t> findTaskAxis(graph::MapOp map) {
  std::optional<graph::WindowRead> read = graph::getWindowRead(map);
  int64_t runAxis = read ? read->axis : getWindowShift(map).value_or(graph::WindowShift()).axis;
  for (int64_t axis = 0; axis < runAxis; ++axis)
    if (map.getShape()[axis] != 1)
      return axis;
  return std::nullopt;
}

class WindowEmitter {
public:
  WindowEmitter(Emitter &e, const Kernel &kernel, graph::MapOp map)
      : e(e), kernel(kernel), map(map), plan(getSchedule<WindowSchedule>(map)),
        read(graph::getReadOfWindow(map)), window(kernel.buffers.at(read.getTensor())),
        result(kernel.buffers.at(map.getResult())), corner(map.getShape().size()),
        extents(map.getShape()), taskAxis(findTaskAxis(map)) {}

  Expr emit() {
    Expr tasks = 1;
    if (taskAxis && plan.taskLines) {
      Expr &lines = extents[*taskAxis];
      tasks = ceilDiv(lines, plan.taskLines);
      corner[*taskAxis] = e.define(kernel.task, tasks) * plan.taskLines;
      lines = minimum(lines - corner[*taskAxis], plan.taskLines);
    }
    if (std::optional<graph::WindowRead> mark = graph::getWindowRead(map))
      emitRead(*mark);
    else if (std::optional<graph::WindowShift> shift = graph::getWindowShift(map))
      emitUpdate(*shift);
    return tasks;
  }

private:
  /// Where the ring starts, and whether the window is one in this call. That is null if it never
  /// is.
  std::pair<Expr, Value> loadStart(int64_t length) {
    auto index = map->getAttrOfType<mlir::IntegerAttr>(graph::ringAttribute);
    if (!index)
      return {0, nullptr};
    Buffer starts = codegen::loadWindowStarts(e, kernel.call);
    Value isRing = e.op<codegen::LLVM::ICmpOp>(codegen::LLVM::ICmpPredicate::ne, starts.pointer,
                                               e.op<codegen::LLVM::ZeroOp>(e.getPointerType()));
    Values start =
        e.when(isRing, e.materialize(0), [&] { return Values{e.load(starts, index.getInt())}; });
    return {e.define(start[0], length), isRing};
  }

  /// For a run that starts at `first` in the window's array. `visit` gets the box of each piece, in
  /// the run, and what to add to an index of the run to find it in the array.
  void forEachPiece(int64_t axis, const Expr &first, const Expr &count, int64_t length,
                    llvm::function_ref<void(const Exprs &, const Exprs &, const Expr &)> visit) {
    Exprs start = corner;
    Exprs box = extents;
    box[axis] = count;
    int64_t most = std::min(count.getRange().max, length);
    if (!map->hasAttr(graph::ringAttribute) || most <= 1)
      return visit(start, box, first);
    Expr head = e.define(minimum(count, length - first), most + 1);
    e.loop(e.define(1 + minimum(count - head, 1), 3), [&](const Expr &isSecond) {
      start[axis] = e.define(isSecond * head, most + 1);
      box[axis] = e.define(head + isSecond * (count - 2 * head), most + 1);
      visit(start, box, first - isSecond * length);
    });
  }

  void emitRead(const graph::WindowRead &mark) {
    const graph::Runs &runs = mark.runs;
    int64_t length = graph::getShape(read.getTensor())[mark.windowAxis].getConstantTerm();
    Exprs shape(map.getShape());
    shape[mark.axis] = runs.length;
    auto getSource = [&](const Exprs &at, const Expr &lead) {
      Exprs position(read.getPosition());
      position[mark.windowAxis] = 0;
      position = compose(position, at);
      position[mark.windowAxis] = at[mark.axis] + lead;
      return getOffset(position, window.strides);
    };
    Exprs indices = getIndices(shape);
    TileCopier copier{e,
                      plan.lanes,
                      shape,
                      mark.axis,
                      findContiguousAxis(getSource(indices, 0), shape),
                      findContiguousAxis(getOffset(indices, result.strides), shape)};

    Expr start = loadStart(length).first;
    e.loop(runs.count, [&](const Expr &run) {
      Expr first = runs.first + run * runs.step;
      first = start == 0 ? first : codegen::wrapOnce(e, start + first, length);
      auto copyPiece = [&](const Exprs &from, const Exprs &box, const Expr &lead) {
        copier.copy(
            from, box,
            [&](const Exprs &at, const Lanes &lanes) {
              return e.load(window, getSource(at, lead), lanes);
            },
            [&](Value value, Exprs at, const Lanes &lanes) {
              at[mark.axis] += run * runs.length;
              e.store(value, result, getOffset(at, result.strides), lanes);
            });
      };
      forEachPiece(mark.axis, first, runs.length, length, copyPiece);
    });
  }

  /// One move serves all the task's lines. What it carries from one line into the next is then
  /// overwritten by the new elements.
  void moveKeptElements(const graph::WindowShift &shift) {
    Expr first = getOffset(corner, window.strides);
    Expr distance = shift.count * window.strides[shift.axis];
    Expr count = product(extents) - distance;
    e.when(Condition{{count - 1, extents[shift.axis] - 1 - shift.count}}, [&] {
      codegen::LLVM::MemmoveOp::create(
          e, e.getAddress(result, first + (shift.isInFront ? distance : 0)),
          e.getAddress(window, first + (shift.isInFront ? 0 : distance)),
          e.materialize(count * graph::getByteWidth(window.element)), /*isVolatile=*/false);
    });
  }

  void emitUpdate(const graph::WindowShift &shift) {
    int64_t length = map.getShape()[shift.axis].getConstantTerm();
    Exprs shape(map.getShape());
    shape[shift.axis] = shift.count;
    Exprs indices = getIndices(shape);
    Exprs position = indices;
    position[shift.axis] += shift.getFirstNew(length);
    Formula formula(kernel);
    Formula::Id element = formula.add(map.getResult(), position);
    TileCopier copier{
        e,          plan.lanes,   shape,
        shift.axis, std::nullopt, findContiguousAxis(getOffset(indices, result.strides), shape)};
    for (const Formula::Node &node : formula.getNodes())
      if (node.kind == Formula::Node::Load && node.buffer != &window && !copier.loadAxis)
        copier.loadAxis = findContiguousAxis(node.exprs[0], shape);

    // In a ring, the new elements take the places of those that leave.
    Expr first = shift.getFirstNew(length);
    if (auto [start, isRing] = loadStart(length); isRing) {
      Expr leaving = codegen::wrapOnce(e, start + length - shift.count - first, length);
      auto inRing = [&] { return Values{e.materialize(leaving)}; };
      auto inOrder = [&] {
        moveKeptElements(shift);
        return Values{e.materialize(first)};
      };
      first = e.define(e.branch(isRing, Type(e.getI64Type()), inRing, inOrder)[0], length + 1);
    } else {
      moveKeptElements(shift);
    }
    auto copyPiece = [&](const Exprs &from, const Exprs &box, const Expr &lead) {
      copier.copy(
          from, box,
          [&](const Exprs &at, const Lanes &lanes) {
            Formula::Point point{at, lanes};
            return formula.evaluate(e, element, point);
          },
          [&](Value value, Exprs at, const Lanes &lanes) {
            at[shift.axis] += lead;
            e.store(value, result, getOffset(at, result.strides), lanes);
          });
    };
    forEachPiece(shift.axis, first, shift.count, length, copyPiece);
  }

  Emitter &e;
  const Kernel &kernel;
  graph::MapOp map;
  WindowSchedule plan;
  graph::ReadOp read;
  const Buffer &window;
  const Buffer &result;
  // The task's part of the result.
  Exprs corner;
  Exprs extents;
  std::optional<int64_t> taskAxis;
};

} // namespace

void scheduleWindow(const Kernel &, Operation *op, const Machine &machine,
                    const SizeEstimator &likely) {
  auto map = cast<graph::MapOp>(op);
  int64_t bytes = graph::getByteWidth(map.getType().getElementType());
  WindowSchedule plan{.lanes = machine.isSmall() ? 1 : machine.vectorBytes / bytes};
  Exprs written(map.getShape());
  if (auto shift = graph::getWindowShift(map); shift && op->hasAttr(graph::ringAttribute))
    written[shift->axis] = shift->count;
  if (std::optional<int64_t> axis = findTaskAxis(map)) {
    int64_t lines = likely(std::exchange(written[*axis], 1));
    int64_t perTask =
        getItemsPerTask(lines, likely(product(written)) * windowCopyWork / plan.lanes);
    if (perTask < map.getShape()[*axis].getRange().max)
      plan.taskLines = perTask;
  }
  setSchedule(op, plan);
}

Expr emitWindow(Emitter &e, const Kernel &kernel, Operation *op) {
  return WindowEmitter(e, kernel, cast<graph::MapOp>(op)).emit();
}

} // namespace tencast::cpu
