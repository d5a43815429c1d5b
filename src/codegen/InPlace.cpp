// Compares where a kernel reads an argument with where it writes.
#include "codegen/InPlace.h"

#include "graph/Maps.h"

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

} // namespace tencast::codegen
