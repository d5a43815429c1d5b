// A libFuzzer target for all that reads a user's bytes. An input's first byte chooses the reader.
#include "Mutator.h"
#include "graph/Graph.h"
#include "import/onnx/Importer.h"
#include "import/onnx/TensorFile.h"
#include "import/tflite/Importer.h"
#include "support/Literal.h"
#include "support/Npy.h"

#include "mlir/IR/Verifier.h"

using namespace tencast;

namespace {

/// tests/fuzz/seeds.py has the same numbers.
enum Reader : uint8_t { OnnxModel, OnnxTensor, NumpyArrays, Literal, TfliteModel };
constexpr int readerCount = 5;
/// Of most fields of a flatbuffer.
constexpr size_t wordSize = 4;

/// Touches both ends of the data, so that the sanitizer sees if it is shorter than its shape.
void touch(const HostTensor &tensor) {
  if (int64_t count = tensor.getElementCount()) {
    formatElement(tensor, 0);
    formatElement(tensor, count - 1);
  }
}

Error readModel(const importer::Frontend &frontend, const importer::Source &source) {
  TENCAST_CHECK(frontend.readMetadata(source).takeError());
  llvm::consumeError(frontend.summarize(source, {}).takeError());
  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  TENCAST_TRY(auto module, frontend.importModel(context, source, {}));
  if (mlir::failed(mlir::verify(*module)))
    llvm::reportFatalInternalError("the importer accepted a model, and gave invalid IR");
  return Error::success();
}

Error read(uint8_t choice, llvm::StringRef bytes) {
  importer::Source source{
      llvm::MemoryBuffer::getMemBuffer(bytes, "", /*RequiresNullTerminator=*/false)};
  switch (choice % readerCount) {
  case OnnxModel:
    return readModel(onnx::getFrontend(), source);
  case TfliteModel:
    // A copy is aligned, as a file is.
    return readModel(tflite::getFrontend(), {llvm::MemoryBuffer::getMemBufferCopy(bytes)});
  case OnnxTensor: {
    TENCAST_TRY(NamedTensor named, onnx::readTensor(source));
    touch(named.tensor);
    break;
  }
  case NumpyArrays: {
    TENCAST_TRY(std::vector<NamedTensor> arrays, parseArrays(bytes));
    for (const NamedTensor &array : arrays)
      touch(array.tensor);
    break;
  }
  default: {
    int type = choice / readerCount % (static_cast<int>(ElementType::Float4E2M1) + 1);
    TENCAST_TRY(HostTensor tensor, parseLiteral(bytes, static_cast<ElementType>(type)));
    touch(tensor);
  }
  }
  return Error::success();
}

} // namespace

// NOLINTBEGIN(readability-identifier-naming, bugprone-reserved-identifier): these names are given.
extern "C" {

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (size > 0)
    llvm::consumeError(read(data[0], {reinterpret_cast<const char *>(data) + 1, size - 1}));
  return 0;
}

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);

/// Few changes to a model's bytes leave it parsing, so most are made to its messages instead. A
/// TFLite file is full of offsets, which hold as long as a change moves no byte.
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
  if (size > 0 && data[0] % readerCount == OnnxModel && seed % 8 != 0) {
    std::string model(data + 1, data + size);
    if (fuzz::mutateModel(model, seed) && model.size() < capacity)
      return llvm::copy(model, data + 1) - data;
  }
  if (size > wordSize && data[0] % readerCount == TfliteModel && seed % 8 != 0) {
    LLVMFuzzerMutate(data + 1 + seed / 8 % ((size - 1) / wordSize) * wordSize, wordSize, wordSize);
    return size;
  }
  return LLVMFuzzerMutate(data, size, capacity);
}

/// LLVM's libraries are not instrumented, and would reuse memory that its headers had poisoned.
LLVM_ATTRIBUTE_VISIBILITY_DEFAULT const char *__asan_default_options() {
  return "allow_user_poisoning=0";
}
LLVM_ATTRIBUTE_VISIBILITY_DEFAULT const char *__ubsan_default_options() {
  return "print_stacktrace=1";
}
}
// NOLINTEND(readability-identifier-naming, bugprone-reserved-identifier)
