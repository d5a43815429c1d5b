// Adds all that NAME.h declares to the entries' code. docs/bundles.md has each contract.
#include "bundle/Exports.h"

#include "bundle/Checksum.h"
#include "bundle/CpuChoice.h"
#include "bundle/FloatMode.h"
#include "bundle/Function.h"
#include "bundle/Glow.h"
#include "bundle/Linkage.h"
#include "bundle/Unwrap.h"
#include "object/EmitObject.h"

#include "tencast.h"

namespace tencast::bundle {
namespace {

using llvm::Value;

/// Code reaches its read-only data by 32-bit offsets, and the program needs some of that reach.
constexpr int64_t maxEmbeddedBytes = 2'000'000'000;

class Exporter {
public:
  Exporter(llvm::Module &module, const SymbolTable &symbols)
      : module(module), symbols(symbols), pointer(llvm::PointerType::get(module.getContext(), 0)) {}

  Error addDescriptors() {
    for (const Entry &entry : symbols.entries)
      TENCAST_CHECK(addDescriptor(entry, entry.prefix));
    return Error::success();
  }

  Error flushDenormals() {
    for (const Entry &entry : symbols.entries) {
      TENCAST_TRY(llvm::Function * caller, addFlushingCaller(getRun(entry), entry.target));
      TENCAST_CHECK(replaceRun(entry, caller));
    }
    return Error::success();
  }

  Error addFunctions(llvm::StringRef weights) {
    if (symbols.embedsWeights)
      TENCAST_CHECK(embed(weights));
    std::vector<llvm::ArrayRef<Entry>> points = symbols.getEntryPoints();
    for (const Entry &variant : points.front())
      cpuTests.push_back(addCpuTest(module, variant));
    for (llvm::ArrayRef<Entry> variants : points) {
      if (variants.size() > 1)
        TENCAST_CHECK(addDispatcher(variants));
      for (auto [variant, test] : llvm::zip_equal(variants, cpuTests))
        if (test)
          TENCAST_CHECK(replaceRun(variant, addGuardedCaller(variant, test)));
    }
    TENCAST_CHECK(addCheck(weights));
    if (!symbols.windows.empty())
      TENCAST_CHECK(addUnwrap(module, symbols));
    return addReset();
  }

private:
  llvm::Function *getRun(const Entry &entry) { return module.getFunction(entry.prefix + "_run"); }

  /// `wrapper` calls the entry's function, and takes its name.
  Error replaceRun(const Entry &entry, llvm::Function *wrapper) {
    getRun(entry)->setLinkage(llvm::GlobalValue::InternalLinkage);
    return publish(wrapper, entry.prefix + "_run");
  }

  Error addDescriptor(const Entry &entry, llvm::StringRef prefix) {
    tencast_descriptor descriptor{.size = sizeof(descriptor),
                                  .abi_version = TENCAST_ABI_VERSION,
                                  .constants_size = uint64_t(symbols.constantsSize),
                                  .activations_size =
                                      uint64_t(symbols.getActivationsSize().value_or(0)),
                                  .input_count = entry.signature.inputs.size(),
                                  .output_count = entry.signature.outputs.size(),
                                  .dim_count = entry.signature.dims.size(),
                                  .placeholder_count = symbols.placeholders.size()};
    auto words =
        std::bit_cast<std::array<uint64_t, sizeof(descriptor) / sizeof(uint64_t)>>(descriptor);
    llvm::Constant *value = llvm::ConstantDataArray::get(module.getContext(), words);
    return publish(addConstant(module, value, sizeof(uint64_t)), prefix + "_descriptor");
  }

  Error embed(llvm::StringRef weights) {
    if (std::ssize(weights) > maxEmbeddedBytes)
      return makeError("the weights take {0} bytes, and an object can embed at most {1}; map them "
                       "from their file instead",
                       weights.size(), maxEmbeddedBytes);
    embedded = addConstant(
        module, llvm::ConstantDataArray::getString(module.getContext(), weights, /*AddNull=*/false),
        TENCAST_ALIGNMENT);
    // Our code uses the private name, and so needs no global offset table.
    TENCAST_CHECK(publish(llvm::GlobalAlias::create("", embedded), symbols.name + "_weights"));
    // A GPU cannot read them there, so the caller copies them to it.
    return symbols.isForGpu() ? Error::success() : passEmbedded();
  }

  /// Each entry's function becomes one that passes it a copy of the call, with our constants.
  Error passEmbedded() {
    for (const Entry &entry : symbols.entries) {
      FunctionWriter f(module, pointer);
      Value *copy = f.CreateAlloca(f.getCallType());
      f.requireCall(f.getArgument(0));
      Value *size = f.CreateBinaryIntrinsic(llvm::Intrinsic::umin, f.getCallSize(),
                                            f.CreateLoad(f.getInt64Ty(), f.getArgument(0)));
      f.CreateMemCpy(copy, {}, f.getArgument(0), {}, size);
      f.CreateStore(embedded, f.getFieldAddress(copy, CallField::Constants));
      f.CreateRet(f.CreateCall(getRun(entry), copy));
      TENCAST_CHECK(replaceRun(entry, f.get()));
    }
    return Error::success();
  }

  static Value *emitFits(FunctionWriter &f, llvm::Function *test) {
    return test ? f.CreateIsNotNull(f.CreateCall(test)) : f.getTrue();
  }

  /// Runs the first of the variants whose test the CPU passes.
  llvm::Function *addGuardedCaller(llvm::ArrayRef<Entry> variants,
                                   llvm::ArrayRef<llvm::Function *> tests) {
    FunctionWriter f(module, pointer);
    for (auto [variant, test] : llvm::zip_equal(variants, tests))
      f.when(emitFits(f, test),
             [&] { f.CreateRet(f.CreateCall(getRun(variant), f.getArgument(0))); });
    f.CreateRet(f.getInt32(TENCAST_BAD_CPU));
    return f.get();
  }

  Error addDispatcher(llvm::ArrayRef<Entry> variants) {
    std::string prefix = symbols.getPrefix(variants.front());
    TENCAST_CHECK(publish(addGuardedCaller(variants, cpuTests), prefix + "_run"));
    return addDescriptor(variants.front(), prefix);
  }

  /// `NAME_check(constants, size)`
  Error addCheck(llvm::StringRef weights) {
    FunctionWriter f(module, {pointer, llvm::Type::getInt64Ty(module.getContext())});
    Value *address = f.getArgument(0);
    Value *size = f.getArgument(1);
    Value *fits = f.getFalse();
    for (llvm::Function *test : cpuTests)
      fits = f.CreateOr(fits, emitFits(f, test));
    f.returnIf(f.CreateNot(fits), TENCAST_BAD_CPU);
    if (embedded) {
      Value *isOwn = f.CreateAnd(f.CreateIsNull(address), f.CreateIsNull(size));
      address = f.CreateSelect(isOwn, embedded, address);
      size = f.CreateSelect(isOwn, f.getInt64(weights.size()), size);
    }
    f.returnIf(f.CreateICmpNE(size, f.getInt64(weights.size())), TENCAST_BAD_WEIGHTS);
    if (!weights.empty()) {
      f.returnIf(f.CreateIsNull(address), TENCAST_BAD_WEIGHTS);
      // No kernel reads the host's copy of a GPU's weights, so it may come from malloc.
      uint64_t alignment = symbols.isForGpu() ? sizeof(uint64_t) : TENCAST_ALIGNMENT;
      Value *low = f.CreateAnd(f.CreatePtrToInt(address, f.getInt32Ty()), alignment - 1);
      f.returnIf(f.CreateIsNotNull(low), TENCAST_BAD_CALL);
      f.returnIf(f.CreateNot(emitChecksumTest(f, address, weights)), TENCAST_BAD_WEIGHTS);
    }
    f.CreateRet(f.getInt32(TENCAST_OK));
    return publish(f.get(), symbols.name + "_check");
  }

  /// Enqueues a memset on the call's stream, and returns from the function if the driver fails.
  void emitClearOnGpu(FunctionWriter &f, Value *array, int64_t size) {
    Value *call = f.getArgument(0);
    llvm::FunctionCallee memset = module.getOrInsertFunction(
        "cuMemsetD8Async", f.getInt32Ty(), pointer, f.getInt32Ty(), f.getInt64Ty(), pointer);
    Value *error = f.CreateCall(memset, {array, f.getInt32(0), f.getInt64(size),
                                         f.loadOptionalField(call, CallField::Stream)});
    f.when(f.CreateIsNotNull(error), [&] {
      Value *place = f.CreateLoad(pointer, f.getFieldAddress(call, CallField::FailedCheck));
      f.when(f.CreateIsNotNull(place), [&] { f.CreateStore(error, place); });
      f.CreateRet(f.getInt32(TENCAST_DRIVER_ERROR));
    });
  }

  /// `NAME_reset(call)` clears none of the state if the call is bad.
  Error addReset() {
    FunctionWriter f(module, pointer);
    f.requireCall(f.getArgument(0));
    Value *arrays =
        f.CreateLoad(pointer, f.getFieldAddress(f.getArgument(0), CallField::Placeholders));
    f.returnIf(f.CreateIsNull(arrays), TENCAST_BAD_CALL);
    std::vector<std::pair<Value *, int64_t>> states;
    for (auto [slot, symbol] : llvm::enumerate(symbols.placeholders)) {
      if (!symbol.isState || symbol.size.getConstantTerm() == 0)
        continue;
      Value *array = f.CreateLoad(pointer, f.CreateConstGEP1_64(pointer, arrays, slot));
      f.returnIf(f.CreateIsNull(array), TENCAST_BAD_CALL);
      states.emplace_back(array, symbol.size.getConstantTerm());
    }
    for (auto [array, size] : states) {
      if (symbols.isForGpu())
        emitClearOnGpu(f, array, size);
      else
        f.CreateMemSet(array, f.getInt8(0), size, {});
    }
    f.CreateRet(f.getInt32(TENCAST_OK));
    return publish(f.get(), symbols.name + "_reset");
  }

  llvm::Module &module;
  const SymbolTable &symbols;
  llvm::Type *pointer;
  llvm::GlobalVariable *embedded = nullptr;
  std::vector<llvm::Function *> cpuTests; ///< For each variant; null if any CPU can run it.
};

} // namespace

Expected<native::Object> emitObject(native::Module code, SymbolTable &symbols,
                                    const ExportOptions &options) {
  Exporter exporter(code.get(), symbols);
  TENCAST_CHECK(exporter.addDescriptors());
  if (options.flushesDenormals)
    TENCAST_CHECK(exporter.flushDenormals());
  if (options.weights)
    TENCAST_CHECK(exporter.addFunctions(*options.weights));
  if (options.api != Api::Tencast)
    TENCAST_CHECK(addGlowSymbols(code.get(), symbols, options.api));
  std::string draft;
  if (options.weights)
    TENCAST_CHECK(bindSymbols(code.get(), *options.weights).moveInto(draft));
  TENCAST_TRY(native::Object object, object::emit(std::move(code), options.listings));
  symbols.stackSize = object.stackSize;
  if (options.weights)
    symbols.tag = completeTag(object, draft);
  return object;
}

} // namespace tencast::bundle
