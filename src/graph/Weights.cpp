// Finds the bytes of constants: in the IR, in the store, in a file or in a parsed resource.
#include "graph/Weights.h"

#include "mlir/IR/DialectResourceBlobManager.h"
#include "llvm/Support/xxhash.h"

namespace tencast::graph {
namespace {

using Resource = mlir::DenseResourceElementsAttr;

constexpr llvm::StringLiteral bytesAttribute = "graph.bytes";
constexpr llvm::StringLiteral sampleAttribute = "graph.sample";
/// From each end of a weight.
constexpr size_t sampleSize = 256;

Blob getDenseBytes(mlir::DenseElementsAttr value) {
  int64_t width = getByteWidth(value.getElementType());
  auto bytes = std::make_shared<std::string>();
  auto append = [&](const llvm::APInt &bits) {
    for (int64_t byte = 0; byte < width; ++byte)
      bytes->push_back(char(bits.getZExtValue() >> (8 * byte)));
  };
  if (value.getElementType().isInteger())
    llvm::for_each(value.getValues<llvm::APInt>(), append);
  else
    for (const llvm::APFloat &element : value.getValues<llvm::APFloat>())
      append(element.bitcastToAPInt());
  return {{bytes, bytes->data()}, int64_t(bytes->size())};
}

WeightStore &getStore(WeightOp weight) {
  return cast<GraphDialect>(weight->getDialect())->getWeights();
}

int64_t getSize(WeightOp weight) { return weight.getType().getByteSize().getConstantTerm(); }

std::string getPlace(WeightOp weight) {
  if (auto resource = weight->getAttrOfType<Resource>(bytesAttribute))
    return resource.getRawHandle().getKey().str();
  return llvm::formatv("{0}@{1}", weight.getFile().value_or(""), weight.getOffset().value_or(0));
}

mlir::IntegerAttr getSample(WeightOp weight, const Blob &blob) {
  StringRef bytes(blob.data.get(), blob.size);
  std::string ends = (bytes.take_front(sampleSize) + bytes.take_back(sampleSize)).str();
  return mlir::Builder(weight).getI32IntegerAttr(int32_t(llvm::xxh3_64bits(ends)));
}

Expected<Blob> findBytes(WeightOp weight) {
  int64_t size = getSize(weight);
  if (std::optional<Blob> blob = getStore(weight).find(getPlace(weight));
      blob && blob->size == size)
    return *blob;
  if (std::optional<StringRef> file = weight.getFile())
    return getStore(weight).map(*file, int64_t(weight.getOffset().value_or(0)), size);
  auto resource = weight->getAttrOfType<Resource>(bytesAttribute);
  if (!resource || std::ssize(resource.getData()) != size)
    return makeError("the IR was printed without the bytes of the weight '{0}'; for a dump, raise "
                     "--mlir-elide-resource-strings-if-larger, and for a reproducer, pass "
                     "--reproducer-weights",
                     weight.getKey());
  // A copy outlives the context.
  auto copy = std::make_shared<std::string>(resource.getData().data(), size);
  Blob blob{{copy, copy->data()}, size};
  getStore(weight).add(getPlace(weight), blob);
  return blob;
}

} // namespace

Expected<Blob> getBytes(Operation *constant) {
  if (auto small = dyn_cast<ConstantOp>(constant)) {
    if (auto dense = dyn_cast<mlir::DenseElementsAttr>(small.getValue()))
      return getDenseBytes(dense);
    return makeError("the IR was printed without a constant's value; print it without "
                     "--mlir-elide-elementsattrs-if-larger");
  }
  auto weight = cast<WeightOp>(constant);
  TENCAST_TRY(Blob blob, findBytes(weight));
  if (auto sample = weight->getAttr(sampleAttribute); sample && sample != getSample(weight, blob))
    return makeError("the weight '{0}' has changed in '{1}' since the IR was printed",
                     weight.getKey(), weight.getFile().value_or("the IR"));
  return blob;
}

void setBytes(WeightOp weight, const Blob &bytes) {
  weight->removeAttr(sampleAttribute);
  if (!weight.getFile()) {
    auto type = mlir::RankedTensorType::get(bytes.size, mlir::Builder(weight).getI8Type());
    auto data = mlir::UnmanagedAsmResourceBlob::allocateWithAlign(
        {bytes.data.get(), size_t(bytes.size)}, /*align=*/1);
    weight->setAttr(bytesAttribute, Resource::get(type, weight.getKey(), std::move(data)));
  }
  getStore(weight).add(getPlace(weight), bytes);
}

Error embedBytes(WeightOp weight) {
  if (!weight.getFile())
    return Error::success();
  TENCAST_TRY(Blob bytes, getBytes(weight));
  weight.removeFileAttr();
  weight.removeOffsetAttr();
  setBytes(weight, bytes);
  return Error::success();
}

void elideBytes(WeightOp weight, int64_t limit) {
  if (2 * getSize(weight) > limit)
    weight->removeAttr(bytesAttribute);
}

void sampleBytes(WeightOp weight) {
  if (weight.getFile())
    if (std::optional<Blob> bytes = llvm::expectedToOptional(getBytes(weight)))
      weight->setAttr(sampleAttribute, getSample(weight, *bytes));
}

} // namespace tencast::graph
