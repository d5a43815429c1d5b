// Compiled with debug information.
#include "Variables.h"

#include "backends/cpu/schedule/Schedules.h"
#include "memory/Planner.h"
#include "program/Program.h"
#include "support/Literal.h"

namespace tencast::planted {

[[clang::optnone]] static void stopHere() {}

[[clang::optnone]] void showVariables(Operation *op) {
  [[maybe_unused]] auto dot = cast<graph::DotOp>(op);
  Value value = op->getResult(0);
  [[maybe_unused]] Type type = value.getType();
  Expr extent = 2 * Expr::symbol("seq") + 1;
  Exprs shape{extent, 64};
  [[maybe_unused]] ArrayRef<Expr> shapeView = shape;
  [[maybe_unused]] auto layout = program::BufferType::get(
      op->getContext(), graph::TensorType::get(shape, graph::getElementType(value)), Exprs{128, 1});
  [[maybe_unused]] cpu::TileSchedule tiling{.lanes = 8, .tileRows = 6, .tileVectors = 2};
  [[maybe_unused]] HostTensor tensor =
      llvm::cantFail(parseLiteral("[[1.5, 2], [3, 4]]", ElementType::Float32));
  [[maybe_unused]] memory::Plan plan = memory::plan({{0, 2, 128}, {1, 3, 64}}, 64);
  stopHere();
}

} // namespace tencast::planted
