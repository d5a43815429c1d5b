// Rewrites attributes, types and locations in place.
#include "debug/reduce/IRDetails.h"

#include "graph/Builder.h"
#include "graph/Lookups.h"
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

/// The attributes that hold a name, with its kind.
constexpr auto namingAttributes =
    std::to_array<std::pair<llvm::StringLiteral, llvm::StringLiteral>>({
        {"graph.name", "v"},
        {graph::baggedInputsAttribute, "v"},
        {"key", "v"},
        {"name", "v"},
        {"file", "file"},
        {"message", "check"},
    });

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

void mapNames(mlir::ModuleOp module, llvm::function_ref<std::string(StringRef, StringRef)> map) {
  mlir::Builder builder(module);
  auto mapText = [&](StringRef kind, mlir::Attribute value) {
    return value.replace(
        [&](mlir::StringAttr name) -> std::pair<mlir::Attribute, mlir::WalkResult> {
          return {builder.getStringAttr(map(kind, name)), mlir::WalkResult::skip()};
        });
  };
  auto mapDims = [&](ArrayRef<Expr> exprs) {
    return llvm::map_to_vector(exprs, [&](const Expr &expr) {
      return expr.substitute([&](const Atom &atom) -> std::optional<Expr> {
        if (atom.kind != Atom::Symbol)
          return std::nullopt;
        return Expr::symbol(map("dim", atom.name), atom.range);
      });
    });
  };
  auto mapSymbol = [&, prefix = findSymbolPrefix(module)](StringRef name) {
    StringRef rest = name;
    bool hasPrefix =
        !prefix.empty() && rest.consume_front(prefix) && (rest.empty() || rest.front() == '_');
    return builder.getStringAttr(hasPrefix ? map("model", prefix) + rest.str() : name.str());
  };

  mlir::AttrTypeReplacer replacer;
  replacer.addReplacement([&](mlir::NameLoc location) -> mlir::Attribute {
    return mlir::NameLoc::get(builder.getStringAttr(map("node", location.getName())),
                              location.getChildLoc());
  });
  replacer.addReplacement([&](mlir::FlatSymbolRefAttr symbol) -> mlir::Attribute {
    return mlir::FlatSymbolRefAttr::get(mapSymbol(symbol.getValue()));
  });
  replacer.addReplacement([&](mlir::DictionaryAttr attributes) -> mlir::Attribute {
    mlir::NamedAttrList list(attributes);
    for (auto [name, kind] : namingAttributes)
      if (mlir::Attribute value = list.get(name))
        list.set(name, mapText(kind, value));
    if (auto symbol = attributes.getAs<mlir::StringAttr>(mlir::SymbolTable::getSymbolAttrName()))
      list.set(mlir::SymbolTable::getSymbolAttrName(), mapSymbol(symbol));
    // It is a checksum of the weight that was in the file.
    if (list.get("file") != attributes.get("file"))
      list.erase("graph.sample");
    return list.getDictionary(builder.getContext());
  });
  replacer.addReplacement([&](graph::ExprsAttr exprs) -> mlir::Attribute {
    return graph::ExprsAttr::get(builder.getContext(), mapDims(exprs.getValue()));
  });
  replacer.addReplacement([&](graph::TensorType type) -> Type {
    return graph::TensorType::get(mapDims(type.getShape()), type.getElementType());
  });
  replacer.addReplacement([&](program::BufferType type) -> Type {
    return program::BufferType::get(builder.getContext(), type.getTensor(),
                                    mapDims(type.getStrides()));
  });
  replacer.recursivelyReplaceElementsIn(module, /*replaceAttrs=*/true, /*replaceLocs=*/true,
                                        /*replaceTypes=*/true);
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

Renamer listNames(mlir::ModuleOp module) {
  Renamer names;
  mapNames(module, [&](StringRef kind, StringRef name) {
    names.add(kind, name);
    return name.str();
  });
  return names;
}

void replaceNames(mlir::ModuleOp module, const Renamer &names) {
  mapNames(module, [&](StringRef kind, StringRef name) { return names.get(kind, name); });
  // The resource that holds a weight's bytes is called after it.
  module.walk([](graph::WeightOp weight) {
    if (weight.getFile())
      return;
    if (std::optional<graph::Blob> bytes = llvm::expectedToOptional(graph::getBytes(weight)))
      graph::setBytes(weight, *bytes);
    else
      graph::elideBytes(weight, 0);
  });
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

Expected<bool> refillDataOps(mlir::ModuleOp module, Span chosen, size_t first, Fill fill) {
  bool isChanged = false;
  for (auto [index, op] : llvm::enumerate(getDataOps(module))) {
    TENCAST_TRY(bool isRefilled,
                chosen.contains(first + index) ? refillOp(op, fill, first + index) : false);
    isChanged |= isRefilled;
  }
  return isChanged;
}

} // namespace tencast::debug
