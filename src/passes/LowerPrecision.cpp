// Finds the layers, and chooses how each is rounded.
#include "passes/LowerPrecision.h"

#include "graph/Contraction.h"
#include "graph/Control.h"
#include "graph/Maps.h"
#include "graph/Pass.h"
#include "graph/Sources.h"
#include "options/TensorRanges.h"
#include "passes/LayerResults.h"
#include "passes/PrecisionRequest.h"
#include "passes/Quantizer.h"
#include "support/Wildcards.h"

#include "graph/Weights.h"
#include "llvm/Support/Endian.h"
#include "llvm/Support/JSON.h"

namespace tencast::passes {

using namespace graph;

namespace {

struct Layer {
  Operation *op;
  Value weights;
  std::vector<std::string> nodes;
  std::string name; ///< Its node's. A node's further layers gain "#2" and so on.
  int64_t weightCount = 0;
  bool continuesLast = false; ///< It is a further part of the layer before it.
  /// A depthwise or a first layer, which only the range of a tensor quantises.
  bool isShallow = false;
  Value result; ///< What later layers get from it, or null.
};

/// A map's only read, if it takes a row that the data names from a matrix.
ReadOp findGather(Operation *op) {
  auto map = dyn_cast<MapOp>(op);
  auto read = map ? map.getYielded().getDefiningOp<ReadOp>() : nullptr;
  if (!read || read.getDynamic().size() != 1 || !read.getGuards().empty() ||
      read.getPosition().size() != 2 || map.getShape().empty())
    return nullptr;
  return read.getPosition()[1] == getIndices(map.getShape()).back() ? read : nullptr;
}

/// Whether a constant has a value as large as those that mask attention. No embedding has, and a
/// row's other values would be lost beside it.
bool holdsMask(Value constant) {
  constexpr double leastMask = 1e4;
  std::optional<Blob> bytes = llvm::expectedToOptional(getBytes(constant.getDefiningOp()));
  auto reaches = [&]<typename Bits>(Bits, const llvm::fltSemantics &semantics) {
    llvm::APFloat limit(leastMask);
    bool isRounded = false;
    limit.convert(semantics, llvm::APFloat::rmTowardZero, &isRounded);
    Bits largest = 0; // Magnitudes are ordered as their bits are.
    for (int64_t at = 0; bytes && at < bytes->size; at += sizeof(Bits))
      largest = std::max<Bits>(
          largest,
          llvm::support::endian::read<Bits, llvm::endianness::little>(bytes->data.get() + at) << 1);
    return largest >> 1 >= limit.bitcastToAPInt().getZExtValue();
  };
  auto type = cast<mlir::FloatType>(getElementType(constant));
  return type.isF32() ? reaches(uint32_t(), type.getFloatSemantics())
                      : reaches(uint16_t(), type.getFloatSemantics());
}

class Lowerer {
public:
  Lowerer(mlir::func::FuncOp function, const Precision &precision)
      : function(function), precision(precision), constants(function.front()) {}

  Expected<Lowering> run() {
    std::vector<Layer> layers;
    llvm::StringMap<int64_t> counts;
    LayerResults results(function.front(), constants);
    // The shallow layers come last, so that they do not change the others' names.
    SmallVector<Operation *> all = getAllOps(function.front());
    auto ops = llvm::filter_to_vector(all, std::not_fn(isShallowConv));
    llvm::append_range(ops, llvm::make_filter_range(all, isShallowConv));
    for (Operation *op : ops) {
      Value weights = findWeights(op);
      if (!weights)
        continue;
      Layer &layer = layers.emplace_back(op, weights, getSourceNodes(op->getLoc()));
      layer.isShallow = isShallowConv(op);
      auto stated = op->getAttrOfType<mlir::IntegerAttr>(layerWeightsAttribute);
      if (stated && stated.getInt() == 0 && layers.size() > 1 &&
          layers.end()[-2].nodes == layer.nodes) {
        layer.name = layers.end()[-2].name;
        layer.weightCount = layers.end()[-2].weightCount;
        layer.continuesLast = true;
        continue;
      }
      layer.result = isContraction(op) ? results.find(op) : nullptr;
      layer.weightCount =
          stated ? stated.getInt() : getTensorType(weights).getElementCount().getConstantTerm();
      layer.name = layer.nodes.empty() ? "" : llvm::json::fixUTF8(layer.nodes.back());
      while (int64_t earlier = counts[layer.name]++)
        layer.name += "#" + std::to_string(earlier + 1);
    }
    TENCAST_TRY(result.unmatched, matchRanges(layers));
    TENCAST_CHECK(dropFloatLayers(layers));
    if (precision.probe == Precision::None) {
      llvm::for_each(layers, [&](const Layer &layer) { quantizeResult(layer); });
      llvm::for_each(layers, [&](const Layer &layer) { lower(layer); });
    } else {
      probe(layers);
    }
    eraseDeadOps(function.front());
    return result;
  }

private:
  bool isFixed(Value scalar) const {
    auto read = scalar.getDefiningOp<ReadOp>();
    return (!read || constants.isFixed(read.getTensor())) &&
           llvm::all_of(read ? read.getDynamic() : scalar.getDefiningOp()->getOperands(),
                        [&](Value operand) { return isFixed(operand); });
  }

  /// Whether a tensor, or a scalar, only ever multiplies the data or becomes an integer. Such rows
  /// are no embeddings, but the sines of a rotation, coordinates or the like.
  bool needsExactRows(Value value) const {
    return llvm::all_of(value.getUsers(), [&](Operation *user) {
      if (isa<YieldOp>(user) && isa<MapOp>(user->getParentOp()))
        return needsExactRows(user->getParentOp()->getResult(0));
      if (isa<ReadOp, ConcatOp, arith::ExtFOp, arith::TruncFOp, arith::NegFOp>(user))
        return needsExactRows(user->getResult(0));
      if (isa<arith::FPToSIOp, arith::FPToUIOp>(user))
        return true;
      return isa<arith::MulFOp>(user) &&
             llvm::none_of(user->getOperands(), [&](Value factor) { return isFixed(factor); });
    });
  }

  Value findWeights(Operation *op) const {
    Value weights;
    if (isContraction(op))
      weights = op->getOperand(1);
    else if (auto lookup = dyn_cast<LookupOp>(op))
      weights = lookup.getTable();
    else if (ReadOp read = findGather(op); read && !needsExactRows(op->getResult(0)))
      weights = read.getTensor();
    auto isFloat = [](Value tensor) {
      return isa<mlir::Float32Type, mlir::Float16Type, mlir::BFloat16Type>(getElementType(tensor));
    };
    // What an operator computes for itself, such as a DFT's matrix, has no source.
    bool isLayer = weights && constants.isFixed(weights) && !constants.isFixed(op->getResult(0)) &&
                   getTensorType(weights).getElementCount() != 0 && isFloat(weights) &&
                   !getSources(weights).empty() && llvm::all_of(getSources(weights), isFloat);
    return isLayer ? weights : nullptr;
  }

  const LayerRange *findRange(const Layer &layer, StringRef ending) const {
    auto found = llvm::find_if(precision.ranges, [&](const LayerRange &range) {
      return isTensorRange(range) != ending.empty() && range.node == layer.name + ending.str();
    });
    return found == precision.ranges.end() || !isContraction(layer.op) ? nullptr : &*found;
  }

  const LayerRange *findInputRange(const Layer &layer) const {
    return findRange(layer, layer.isShallow ? StringRef(inputEnding) : "");
  }

  /// Gives the names that match no product.
  Expected<std::vector<std::string>> matchRanges(ArrayRef<Layer> layers) const {
    std::vector<std::string> unmatched;
    constexpr llvm::StringLiteral problem = "the calibration profile is another model's";
    for (const LayerRange &range : precision.ranges) {
      StringRef name = range.node;
      bool isTensor = isTensorRange(range) &&
                      (name.consume_back(inputEnding) || name.consume_back(resultEnding));
      const Layer *named = std::ranges::find(layers, name, &Layer::name);
      if (named == layers.end() || !isContraction(named->op) || (named->isShallow && !isTensor))
        unmatched.push_back(name.str());
      else if (!isTensor && named->weightCount != range.weights)
        return makeError("{0}: there '{1}' has {2} weights, and here {3}", problem, range.node,
                         range.weights, named->weightCount);
    }
    if (!unmatched.empty() && unmatched.size() == precision.ranges.size())
      return makeError("{0}: this one has none of its layers, such as '{1}'", problem,
                       unmatched.front());
    return unmatched;
  }

  Error dropFloatLayers(std::vector<Layer> &layers) {
    auto isNamedBy = [](const Layer &layer, StringRef pattern) {
      return llvm::any_of(
          layer.nodes, [&](StringRef node) { return matchWildcards(pattern, node).has_value(); });
    };
    for (StringRef pattern : precision.floatNodes) {
      auto isNamed = [&](Operation *op) {
        return isNamedBy({op, {}, getSourceNodes(op->getLoc())}, pattern);
      };
      if (llvm::none_of(getAllOps(function.front()), isNamed))
        return makeError("no node is called '{0}', so it cannot be kept in floats", pattern);
      std::erase_if(layers, [&](const Layer &layer) { return isNamedBy(layer, pattern); });
    }
    return Error::success();
  }

  /// All that reads the result then reads its bytes.
  void quantizeResult(const Layer &layer) {
    const LayerRange *range = findRange(layer, resultEnding);
    if (!range || !layer.result || !findInputRange(layer))
      return;
    auto uses = llvm::to_vector(llvm::make_pointer_range(layer.result.getUses()));
    Quantizer quantizer(layer.result.getDefiningOp()->getNextNode(), constants);
    Value rounded = quantizer.quantizeInput(layer.result, range->min, range->max);
    for (mlir::OpOperand *use : uses)
      use->set(rounded);
    quantized.insert(rounded);
  }

  bool isQuantized(Value tensor) const {
    ReadOp view = getViewRead(tensor.getDefiningOp());
    return quantized.contains(tensor) || (view && isQuantized(view.getTensor()));
  }

  /// Says whether it changed the layer.
  bool lower(const Layer &layer) {
    Operation *op = layer.op;
    Quantizer quantizer(op, constants);
    int64_t bits = layer.weightCount >= minQuantizedWeights ? precision.weightBits : 0;
    if (!isContraction(op)) {
      int64_t width = getShape(layer.weights)[1].getConstantTerm();
      auto lookup = dyn_cast<LookupOp>(op);
      if (!bits || llvm::any_of(getSources(layer.weights), holdsMask) ||
          getQuantizedRowBytes(width, bits) >= width * getByteWidth(getElementType(layer.weights)))
        return false;
      if (lookup)
        lookup.getTableMutable().assign(quantizer.quantizeRows(layer.weights, bits));
      else
        quantizer.readQuantizedRow(findGather(op), bits);
      result.hasQuantizedWeights = true;
    } else if (const LayerRange *range = findInputRange(layer)) {
      if (!isQuantized(op->getOperand(0)))
        op->setOperand(0, quantizer.quantizeInput(op->getOperand(0), range->min, range->max));
      op->setOperand(1, quantizer.quantizeChannels(layer.weights));
    } else if (layer.isShallow) {
      return false;
    } else if (bits) {
      op->setOperand(1, quantizer.quantizeBlocks(layer.weights, bits));
      result.hasQuantizedWeights = true;
    } else if (precision.rounding != Rounding::None) {
      for (mlir::OpOperand &operand : op->getOpOperands())
        operand.set(quantizer.round(operand.get(), precision.rounding));
      if (precision.rounding != Rounding::BFloat16)
        op->setDiscardableAttr(precision.rounding == Rounding::TF32 ? tf32Attribute
                                                                    : halfSumsAttribute,
                               mlir::UnitAttr::get(op->getContext()));
      result.hasRounding = true;
    } else {
      return false;
    }
    return true;
  }

  template <typename Op>
  static Value reduceAll(Builder &builder, Value tensor, auto compute) {
    Value terms = builder.map(getShape(tensor), [&](Body &body) {
      auto read = [&](Value source) {
        return body.op<arith::ExtFOp>(body.getF64Type(), body.readBroadcast(source));
      };
      return compute(body, read);
    });
    auto axes = llvm::to_vector(llvm::seq(getTensorType(tensor).getRank()));
    return builder.reshape(builder.reduce<Op>(terms, axes, builder.getF64FloatAttr(0)), {1});
  }

  static Values measureRange(Builder &builder, Value tensor) {
    auto copy = [&](Body &, auto read) { return read(tensor); };
    return {reduceAll<arith::MinimumFOp>(builder, tensor, copy),
            reduceAll<arith::MaximumFOp>(builder, tensor, copy)};
  }

  /// The two figures of `Precision::Probe`, or nothing if the layer has none.
  Values measure(Builder &builder, Layer layer) {
    if (precision.probe == Precision::Ranges)
      return isContraction(layer.op) ? measureRange(builder, layer.op->getOperand(0)) : Values();
    Value exact = layer.op->getResult(0);
    layer.op = builder.clone(*layer.op);
    if (!lower(layer))
      return {};
    auto square = [](Body &body, Value x) { return body.op<arith::MulFOp>(x, x); };
    auto getError = [&](Body &body, auto read) {
      Value rounded = read(layer.op->getResult(0));
      return square(body, body.op<arith::SubFOp>(rounded, read(exact)));
    };
    auto getSize = [&](Body &body, auto read) { return square(body, read(exact)); };
    return {reduceAll<arith::AddFOp>(builder, exact, getError),
            reduceAll<arith::AddFOp>(builder, exact, getSize)};
  }

  void probe(ArrayRef<Layer> layers) {
    Signature signature = getSignature(function);
    signature.outputs.clear();
    Operation *end = function.front().getTerminator();
    Values results;
    for (const Layer &layer : layers) {
      // What a branch or a loop computes cannot be an output.
      if (layer.op->getBlock() != end->getBlock() || layer.continuesLast)
        continue;
      Builder builder(layer.op);
      builder.setInsertionPointAfter(layer.op);
      auto add = [&](const std::string &name, int64_t weights, Values figures) {
        if (figures.empty())
          return;
        figures.insert(figures.begin(), builder.map({1}, [&](Body &body) {
          return body.floatConstant(body.getF64Type(), double(weights));
        }));
        results.push_back(builder.concat(figures, 0));
        signature.outputs.push_back({name, ElementType::Float64, Exprs(getShape(results.back()))});
      };
      bool wantsRanges = precision.probe == Precision::Ranges;
      if (wantsRanges && layer.isShallow)
        add(layer.name + inputEnding.str(), tensorRangeMark, measure(builder, layer));
      else
        add(layer.name, layer.weightCount, measure(builder, layer));
      if (wantsRanges && layer.result) {
        builder.setInsertionPointAfterValue(layer.result);
        add(layer.name + resultEnding.str(), tensorRangeMark, measureRange(builder, layer.result));
      }
    }
    end->setOperands(results);
    function.setType(
        mlir::Builder(end).getFunctionType(function.getArgumentTypes(), ValueRange(results)));
    setSignature(function, signature);
  }

  mlir::func::FuncOp function;
  const Precision &precision;
  Constants constants;
  llvm::DenseSet<Value> quantized; ///< The results that `quantizeResult` has rounded.
  Lowering result;
};

class LowerPrecisionPass : public Pass<LowerPrecisionPass> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(LowerPrecisionPass)
  static constexpr llvm::StringLiteral name = "lower-precision";
  static constexpr llvm::StringLiteral summary = "Quantise or round layers, as the function asks";

  explicit LowerPrecisionPass(Lowering *report) : report(report) {}

  void runOnOperation() override {
    if (hasPrecisionRequest(getOperation()))
      fails(lower());
  }

private:
  Error lower() {
    TENCAST_TRY(Precision precision, takePrecisionRequest(getOperation()));
    TENCAST_TRY(Lowering lowering, Lowerer(getOperation(), precision).run());
    if (report)
      *report = std::move(lowering);
    return Error::success();
  }

  Lowering *report;
};

} // namespace

std::unique_ptr<mlir::Pass> createLowerPrecisionPass(Lowering *report) {
  return std::make_unique<LowerPrecisionPass>(report);
}

} // namespace tencast::passes
