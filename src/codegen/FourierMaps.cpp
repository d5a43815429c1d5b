// Builds the formulas around a Fourier transform.
#include "codegen/FourierMaps.h"

#include "passes/FourierEpilogues.h"

namespace tencast::codegen {

FourierMaps::FourierMaps(const Kernel &kernel, graph::FourierOp op)
    : before(kernel), after(kernel) {
  for (Value operand : op.getInputs())
    operands.push_back(before.add(operand, getIndices(graph::getShape(operand))));
  Exprs position = getIndices(graph::getShape(op.getResult(0)));
  for (Value result : op.getResults())
    results.push_back(after.add(result, position));
  for (Value tensor : kernel.getResults()) {
    auto map = tensor.getDefiningOp<graph::MapOp>();
    passes::EpiloguePlace place{position};
    if (map)
      place = passes::findEpiloguePlace(map, op).value_or(place);
    outputs.push_back({tensor, after.add(tensor, place.position),
                       after.addPlace(tensor, place.position), place.isPaired});
  }
}

} // namespace tencast::codegen
