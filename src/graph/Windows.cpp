// Writes and reads the attributes of sliding windows.
#include "graph/Windows.h"

#include "graph/Builder.h"

namespace tencast::graph {
namespace {

constexpr llvm::StringLiteral windowReadAttribute = "graph.window_read";
constexpr llvm::StringLiteral windowShiftAttribute = "graph.window_shift";

using NamedExprs = std::initializer_list<std::pair<StringRef, Expr>>;

mlir::DictionaryAttr makeFields(mlir::MLIRContext *context, NamedExprs fields) {
  mlir::NamedAttrList list;
  for (const auto &[name, value] : fields)
    list.set(name, value.isConstant() ? mlir::Attribute(mlir::Builder(context).getI64IntegerAttr(
                                            value.getConstantTerm()))
                                      : ExprsAttr::get(context, Exprs{value}));
  return list.getDictionary(context);
}

/// Zero if it is missing.
Expr getField(mlir::DictionaryAttr fields, StringRef name) {
  if (auto number = fields.getAs<mlir::IntegerAttr>(name))
    return number.getInt();
  auto exprs = fields.getAs<ExprsAttr>(name);
  return exprs && !exprs.getValue().empty() ? exprs.getValue().front() : 0;
}

int64_t getNumber(mlir::DictionaryAttr fields, StringRef name) {
  return getField(fields, name).getConstantTerm();
}

bool isAxisOf(int64_t axis, Value tensor) {
  return axis >= 0 && axis < getTensorType(tensor).getRank();
}

bool readsRuns(MapOp map, ReadOp read, const WindowRead &mark) {
  if (!llvm::hasNItems(*map.getBody(), 2) || !read.getGuards().empty() ||
      !isAxisOf(mark.axis, map) || !isAxisOf(mark.windowAxis, read.getTensor()) ||
      map.getShape()[mark.axis] != mark.runs.getSize())
    return false;
  return llvm::all_of(llvm::enumerate(read.getPosition()), [&](auto at) {
    return std::cmp_equal(at.index(), mark.windowAxis)
               ? at.value() == mark.runs.locate(getIndices(map.getShape())[mark.axis])
               : !at.value().usesIndex(mark.axis);
  });
}

bool readsShifted(MapOp map, ReadOp read, const WindowShift &shift) {
  if (read.getTensor().getType() != map.getType() || !isAxisOf(shift.axis, map) ||
      !read.getTensor().hasOneUse())
    return false;
  Exprs position = getIndices(map.getShape());
  position[shift.axis] += shift.getDistance();
  return read.getPosition() == ArrayRef<Expr>(position);
}

} // namespace

MapOp makeWindowRead(Builder &builder, Value window, ArrayRef<Expr> shape, Exprs position,
                     const WindowRead &read) {
  position[read.windowAxis] = read.runs.locate(getIndices(shape)[read.axis]);
  auto map =
      builder.view(window, shape, [&](const Exprs &) { return position; }).getDefiningOp<MapOp>();
  map.setPinned(true);
  map->setAttr(windowReadAttribute, makeFields(map.getContext(), {{"window_axis", read.windowAxis},
                                                                  {"axis", read.axis},
                                                                  {"first", read.runs.first},
                                                                  {"length", read.runs.length},
                                                                  {"count", read.runs.count},
                                                                  {"step", read.runs.step}}));
  return map;
}

MapOp makeWindowUpdate(Builder &builder, Value window, Value block, const WindowShift &shift) {
  ArrayRef<Expr> shape = getShape(window);
  Value next = builder.map(shape, [&](Body &body) {
    Exprs inBlock = body.getPosition();
    Exprs inWindow = body.getPosition();
    Expr &index = inBlock[shift.axis] += -shift.getFirstNew(shape[shift.axis]);
    inWindow[shift.axis] += shift.getDistance();
    Expr isNew = shift.isInFront ? shift.count - 1 - index : index;
    Value condition = body.within(isNew);
    Value fresh = body.read(block, inBlock, isNew);
    return body.op<arith::SelectOp>(condition, fresh, body.read(window, inWindow, -1 - isNew));
  });
  auto map = next.getDefiningOp<MapOp>();
  map.setPinned(true);
  map->setAttr(windowShiftAttribute, makeFields(map.getContext(), {{"axis", shift.axis},
                                                                   {"count", shift.count},
                                                                   {"in_front", shift.isInFront}}));
  return map;
}

bool isWindowMap(Operation *op) {
  auto map = dyn_cast_or_null<MapOp>(op);
  return map && map.getPinned() &&
         (op->hasAttr(windowReadAttribute) || op->hasAttr(windowShiftAttribute));
}

std::optional<WindowRead> getWindowRead(MapOp map) {
  auto fields = map->getAttrOfType<mlir::DictionaryAttr>(windowReadAttribute);
  if (!fields)
    return std::nullopt;
  return WindowRead{getNumber(fields, "window_axis"),
                    getNumber(fields, "axis"),
                    {getField(fields, "first"), getField(fields, "length"),
                     getNumber(fields, "count"), getNumber(fields, "step")}};
}

std::optional<WindowShift> getWindowShift(MapOp map) {
  auto fields = map->getAttrOfType<mlir::DictionaryAttr>(windowShiftAttribute);
  if (!fields)
    return std::nullopt;
  return WindowShift{getNumber(fields, "axis"), getField(fields, "count"),
                     getNumber(fields, "in_front") != 0};
}

ReadOp getReadOfWindow(MapOp map) {
  auto choice = map.getYielded().getDefiningOp<arith::SelectOp>();
  return (choice ? choice.getFalseValue() : map.getYielded()).getDefiningOp<ReadOp>();
}

MapOp findWindowMap(mlir::Block &body) {
  if (!isWindowMap(&body.front()) || !llvm::hasNItems(body, 2))
    return nullptr;
  auto map = cast<MapOp>(body.front());
  ReadOp read = getReadOfWindow(map);
  if (!read)
    return nullptr;
  if (std::optional<WindowShift> shift = getWindowShift(map))
    return readsShifted(map, read, *shift) ? map : nullptr;
  std::optional<WindowRead> mark = getWindowRead(map);
  return mark && readsRuns(map, read, *mark) ? map : nullptr;
}

SmallVector<Ring> getRings(Operation *op) {
  SmallVector<Ring> rings;
  if (auto list = op->getAttrOfType<mlir::ArrayAttr>(ringsAttribute))
    for (mlir::Attribute item : list)
      if (auto fields = dyn_cast<mlir::DictionaryAttr>(item))
        rings.push_back({getNumber(fields, "slot"), getNumber(fields, "axis"),
                         getNumber(fields, "length"), getField(fields, "advance"),
                         getNumber(fields, "overwritten") != 0});
  return rings;
}

void setRings(Operation *op, ArrayRef<Ring> rings) {
  SmallVector<mlir::Attribute> list;
  for (const Ring &ring : rings)
    list.push_back(makeFields(op->getContext(), {{"slot", ring.slot},
                                                 {"axis", ring.axis},
                                                 {"length", ring.length},
                                                 {"advance", ring.advance},
                                                 {"overwritten", ring.isOverwritten}}));
  if (list.empty())
    op->removeAttr(ringsAttribute);
  else
    op->setAttr(ringsAttribute, mlir::ArrayAttr::get(op->getContext(), list));
}

} // namespace tencast::graph
