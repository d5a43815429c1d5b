// The emitter of Fourier transforms. A thread takes one short complex line, in its registers.
#include "backends/cuda/kernels/Emitters.h"
#include "codegen/Butterflies.h"
#include "codegen/FourierMaps.h"

namespace tencast::cuda {

Grid emitFourier(ThreadEmitter &e, const Kernel &kernel, Operation *fourier) {
  // A multiprocessor holds several such blocks, however many registers a line takes.
  constexpr int64_t threads = 128;
  auto op = cast<graph::FourierOp>(fourier);
  graph::FourierShape shape(op);
  codegen::FourierMaps maps(kernel, op);
  Expr count = product(shape.lines);
  Expr blocks = ceilDiv(count, threads);
  Expr line = e.define(kernel.task, blocks) * threads + e.getThread(threads);
  e.when(line < count, [&] {
    Exprs position = e.definePosition(e.define(line, count), shape.lines);
    auto getPoints = [&](const Formula &formula, int64_t pair) {
      Points points(e, formula);
      for (int64_t index : llvm::seq(shape.length)) {
        for (int64_t which : llvm::seq(pair)) {
          Exprs at = position;
          at[shape.axis] = index;
          at.push_back(which);
          points.add(at);
        }
      }
      return points;
    };

    Points inputs = getPoints(maps.before, 1);
    Values reals = inputs.evaluate(maps.operands[0]);
    codegen::ComplexValues elements;
    for (auto [real, imag] : llvm::zip_equal(reals, inputs.evaluate(maps.operands[1])))
      elements.push_back({real, imag});
    codegen::ComplexValues bins = codegen::Butterflies(e).transform(elements);

    for (const codegen::FourierMaps::Output &output : maps.outputs) {
      int64_t pair = output.isPaired ? 2 : 1;
      Points points = getPoints(maps.after, pair);
      std::array<Values, 2> parts;
      for (const codegen::ComplexValue &bin : bins) {
        parts[0].append(pair, bin.real);
        parts[1].append(pair, bin.imag);
      }
      for (auto [id, values] : llvm::zip_equal(maps.results, parts))
        points.set(id, values);
      points.store(points.evaluate(output.element), output.place);
    }
  });
  return {blocks, threads};
}

} // namespace tencast::cuda
