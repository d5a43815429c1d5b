// Rewrites attributes, constants and locations in place.
#include "debug/reduce/IRAnonymize.h"

#include "graph/Builder.h"
#include "graph/Maps.h"
#include "graph/Weights.h"
#include "interpreter/Interpreter.h"
#include "program/Program.h"
#include "support/Literal.h"

namespace tencast::debug {
namespace {

/// While the search goes on, a larger weight is better left as it is than spelled out in the text.
constexpr int64_t maxRefilledBytes = 64 << 10;
/// In the end, one that is in a file gets other values up to this size.
constexpr int64_t maxSpelledBytes = 16 << 20;

bool dropFileLocations(mlir::ModuleOp module) {
  bool hasAny = false;
  mlir::AttrTypeReplacer replacer;
  replacer.addReplacement([&](mlir::FileLineColRange) -> mlir::Attribute {
    hasAny = true;
    return mlir::UnknownLoc::get(module.getContext());
  });
  replacer.recursivelyReplaceElementsIn(module, /*replaceAttrs=*/false, /*replaceLocs=*/true);
  return hasAny;
}

/// Sets the attribute `name` of each operation that has one. Says whether any changed.
bool replaceTexts(mlir::ModuleOp module, StringRef name, StringRef text) {
  bool hasChanged = false;
  auto replacement = mlir::StringAttr::get(module.getContext(), text);
  module.walk([&](Operation *op) {
    if (auto old = op->getAttrOfType<mlir::StringAttr>(name); old && old != replacement) {
      op->setAttr(name, replacement);
      hasChanged = true;
    }
  });
  return hasChanged;
}

bool dropMessages(mlir::ModuleOp module) { return replaceTexts(module, "message", "a check"); }

/// The bundle's name, with which the symbols of the model's program start.
StringRef findSymbolPrefix(mlir::ModuleOp module) {
  StringRef prefix;
  module.walk([&](mlir::SymbolOpInterface symbol) {
    StringRef name = symbol.getName();
    if ((isa<program::EntryOp>(*symbol) || name.consume_back("_run")) && name != "weights")
      prefix = name;
  });
  return prefix;
}

bool dropSymbolPrefix(mlir::ModuleOp module) {
  constexpr llvm::StringLiteral plainPrefix = "model";
  StringRef prefix = findSymbolPrefix(module);
  if (prefix.empty() || prefix == plainPrefix)
    return false;
  auto rename = [&](mlir::StringAttr name) {
    StringRef rest = name;
    bool hasPrefix = rest.consume_front(prefix) && (rest.empty() || rest.front() == '_');
    return hasPrefix ? mlir::StringAttr::get(module.getContext(), plainPrefix + rest) : name;
  };
  module.walk([&](Operation *op) {
    if (auto name = op->getAttrOfType<mlir::StringAttr>(mlir::SymbolTable::getSymbolAttrName()))
      mlir::SymbolTable::setSymbolName(op, rename(name));
  });
  mlir::AttrTypeReplacer replacer;
  replacer.addReplacement([&](mlir::FlatSymbolRefAttr symbol) -> mlir::Attribute {
    return mlir::FlatSymbolRefAttr::get(rename(symbol.getAttr()));
  });
  replacer.recursivelyReplaceElementsIn(module);
  return true;
}

Expected<bool> refillScalar(arith::ConstantOp scalar, Fill fill, size_t seed) {
  TENCAST_TRY(HostTensor value, HostTensor::allocate(ElementType::Float64, {}));
  storeFloat(value, 0, cast<mlir::FloatAttr>(scalar.getValue()).getValueAsDouble());
  TENCAST_TRY(std::optional<HostTensor> plain, makePlain(value, fill, seed));
  if (plain)
    scalar.setValueAttr(mlir::FloatAttr::get(scalar.getType(), loadNumber(*plain, 0)));
  return plain.has_value();
}

Expected<bool> refillOp(Operation *op, Fill fill, size_t seed) {
  if (auto scalar = dyn_cast<arith::ConstantOp>(op))
    return refillScalar(scalar, fill, seed);
  auto value = llvm::expectedToOptional(interpreter::evaluateConstant(op->getResult(0)));
  if (!value)
    return false;
  auto weight = dyn_cast<graph::WeightOp>(op);
  bool isLarge = value->getByteSize() > maxRefilledBytes;
  if (fill == Fill::Computed && weight && isLarge) {
    graph::Builder builder(op);
    auto dense = mlir::RankedTensorType::get(value->shape, weight.getType().getElementType());
    graph::replace(op,
                   graph::ConstantOp::create(builder, weight.getType(),
                                             cast<mlir::ElementsAttr>(builder.getOneAttr(dense)))
                       .getResult());
    return true;
  }
  if ((isLarge && fill < Fill::Remaining) ||
      (weight && weight.getFile() && value->getByteSize() > maxSpelledBytes))
    return false;
  TENCAST_TRY(std::optional<HostTensor> plain, makePlain(*value, fill, seed));
  if (plain)
    setStoredValue(op, *plain);
  return plain.has_value();
}

} // namespace

bool dropMetadata(mlir::ModuleOp module, IndexRange chosen) {
  constexpr std::array kinds{dropFileLocations, dropMessages, dropSymbolPrefix};
  static_assert(kinds.size() == metadataKinds);
  bool hasAny = false;
  for (auto [index, drop] : llvm::enumerate(kinds))
    hasAny |= chosen.contains(index) && drop(module);
  return hasAny;
}

bool dropWeightPaths(mlir::ModuleOp module) {
  // It is a checksum of the weight in the file.
  module.walk([](graph::WeightOp weight) { weight->removeAttr("graph.sample"); });
  return replaceTexts(module, "file", "weights");
}

bool isStored(Operation *op) { return isa<graph::WeightOp, graph::ConstantOp>(op); }

void setStoredValue(Operation *op, const HostTensor &value) {
  auto weight = dyn_cast<graph::WeightOp>(op);
  graph::replace(op, graph::Builder(op).constant(graph::getTensorType(op->getResult(0)),
                                                 {value.data, value.getByteSize()},
                                                 weight ? weight.getKey() : ""));
}

SmallVector<Operation *> getDataOps(mlir::ModuleOp module) {
  SmallVector<Operation *> ops;
  module.walk([&](Operation *op) {
    if (isStored(op) || (isa<arith::ConstantOp>(op) && isa<graph::MapOp>(op->getParentOp()) &&
                         isa<mlir::FloatType>(op->getResult(0).getType())))
      ops.push_back(op);
  });
  return ops;
}

Expected<bool> refillDataOps(mlir::ModuleOp module, IndexRange chosen, size_t first, Fill fill) {
  bool isChanged = false;
  for (auto [index, op] : llvm::enumerate(getDataOps(module))) {
    TENCAST_TRY(bool isRefilled,
                chosen.contains(first + index) ? refillOp(op, fill, first + index) : false);
    isChanged |= isRefilled;
  }
  return isChanged;
}

} // namespace tencast::debug
