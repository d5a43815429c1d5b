// Compares where a kernel reads an argument with where it writes.
#include "codegen/InPlace.h"

#include "expr/IndexSpace.h"
#include "graph/Maps.h"
#include "graph/Parts.h"

namespace tencast::codegen {

bool isReadPointwise(Value argument, const graph::RowFrame &frame, Operation *reader) {
  return frame.isPerPoint(argument) && llvm::all_of(argument.getUsers(), [&](Operation *user) {
           if (reader && graph::getConsumer(user) != reader)
             return false;
           if (auto reduce = dyn_cast<graph::ReduceOp>(user))
             return frame.isAligned(reduce);
           auto read = dyn_cast<graph::ReadOp>(user);
           return read && frame.isPerPoint(graph::getConsumer(read)->getResult(0)) &&
                  frame.isAligned(read);
         });
}

bool isReadOnlyWhereWritten(const Kernel &kernel, Value argument, Value result) {
  auto map = result.getDefiningOp<graph::MapOp>();
  return map && kernel.getResults().size() == 1 &&
         isReadPointwise(argument, graph::RowFrame(map.getShape(), {}), map);
}

bool isReadBeforeWritten(Value argument, Value result, const graph::RowFrame &frame) {
  int64_t width = graph::givesPairs(result.getDefiningOp()) ? 2 : 1;
  auto isOwn = [&](Operation *user) {
    auto read = cast<graph::ReadOp>(user);
    ArrayRef<Expr> points = graph::getPointShape(graph::getConsumer(read)->getResult(0));
    Expr place = graph::getDenseOffset(read).recombine() - getDenseOffset(points) * width;
    return graph::isUnconditional(read) && place.isNonNegative() && provablyLess(place, width);
  };
  return graph::getTensorType(argument).getElementCount() == product(frame.getShape()) * width &&
         llvm::all_of(argument.getUsers(), isOwn);
}

/// Whether the two buffers' elements, in order, have the same offsets.
static bool lieAlike(program::BufferType lhs, program::BufferType rhs) {
  ArrayRef<Expr> shape = lhs.getTensor().getShape();
  if (program::isDense(lhs) && program::isDense(rhs))
    return true;
  return shape == rhs.getTensor().getShape() && getOffset(getIndices(shape), lhs.getStrides()) ==
                                                    getOffset(getIndices(shape), rhs.getStrides());
}

void declareInPlace(Kernel &kernel,
                    llvm::function_ref<bool(Value argument, Value result)> mayOverwrite) {
  mlir::Builder builder(kernel.op);
  SmallVector<mlir::Attribute> pairs;
  unsigned argumentCount = kernel.body.getNumArguments();
  for (auto [from, argument] : llvm::enumerate(kernel.body.getArguments())) {
    for (auto [to, result] : llvm::enumerate(kernel.getResults())) {
      bool fits = lieAlike(kernel.op.getBuffer(from), kernel.op.getBuffer(argumentCount + to)) &&
                  graph::getByteWidth(graph::getElementType(argument)) ==
                      graph::getByteWidth(graph::getElementType(result));
      if (fits && mayOverwrite(argument, result))
        pairs.push_back(builder.getI64ArrayAttr({int64_t(from), int64_t(to)}));
    }
  }
  kernel.op.setInPlaceAttr(pairs.empty() ? nullptr : builder.getArrayAttr(pairs));
}

} // namespace tencast::codegen
