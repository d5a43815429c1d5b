// Follows constants back to their weights.
#include "graph/Sources.h"

#include "graph/Maps.h"
#include "graph/Weights.h"
#include "support/Digest.h"

namespace tencast::graph {
namespace {

constexpr llvm::StringLiteral packingsAttribute = "graph.packings";
/// A weight is known by its shape and this much of its start. A mix-up costs only a little speed.
constexpr int64_t sampleBytes = 1024;

std::string getFingerprint(Value weights) {
  std::string text = llvm::formatv("{0}", llvm::iterator_range(getShape(weights)));
  for (Value source : getSources(weights))
    if (std::optional<Blob> bytes = llvm::expectedToOptional(getBytes(source.getDefiningOp())))
      text.append(bytes->data.get(), std::min(bytes->size, sampleBytes));
  return getDigest(text);
}

} // namespace

Values getSources(Value tensor) {
  Values sources;
  llvm::SmallSetVector<Value, 8> found;
  found.insert(tensor);
  for (size_t next = 0; next < found.size(); ++next) {
    Operation *op = found[next].getDefiningOp();
    if (llvm::isa_and_present<WeightOp, ConstantOp>(op))
      sources.push_back(found[next]);
    else if (op)
      found.insert_range(isa<KernelOp>(op) ? Values(op->getOperands())
                                           : Values(getTensorOperands(op).getArrayRef()));
  }
  return sources;
}

void setPackings(mlir::func::FuncOp function, const Packings &packings) {
  mlir::Builder builder(function);
  mlir::NamedAttrList record;
  for (const auto &[key, choice] : packings)
    record.append(key, builder.getI64IntegerAttr(choice));
  function->setDiscardableAttr(packingsAttribute, builder.getDictionaryAttr(record));
}

Packings getPackings(mlir::func::FuncOp function) {
  Packings packings;
  if (auto record = function->getAttrOfType<mlir::DictionaryAttr>(packingsAttribute))
    for (mlir::NamedAttribute choice : record)
      packings[choice.getName().str()] = cast<mlir::IntegerAttr>(choice.getValue()).getInt();
  return packings;
}

int64_t agreeOnPacking(Value weights, StringRef what, int64_t proposal) {
  auto function = weights.getParentRegion()->getParentOfType<mlir::func::FuncOp>();
  if (!function->hasAttr(packingsAttribute))
    return proposal;
  Packings packings = getPackings(function);
  auto [choice, isNew] =
      packings.try_emplace((what + "." + getFingerprint(weights)).str(), proposal);
  if (isNew)
    setPackings(function, packings);
  return choice->second;
}

} // namespace tencast::graph
