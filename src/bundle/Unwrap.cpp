// Rotates each line of a ring by three reversals, which need no memory.
#include "bundle/Unwrap.h"

#include "tencast.h"

namespace tencast::bundle {
namespace {

using llvm::Value;

/// `for (at = first; goesOn(at); at = body(at))`, over pointers.
void walkPointer(FunctionWriter &f, Value *first, llvm::function_ref<Value *(Value *)> goesOn,
                 llvm::function_ref<Value *(Value *)> body) {
  llvm::BasicBlock *before = f.GetInsertBlock();
  auto *head = llvm::BasicBlock::Create(f.getContext(), "", f.get());
  f.CreateBr(head);
  f.SetInsertPoint(head);
  llvm::PHINode *at = f.CreatePHI(f.getPtrTy(), 2);
  at->addIncoming(first, before);
  f.when(goesOn(at), [&] {
    Value *next = body(at);
    at->addIncoming(next, f.GetInsertBlock());
    f.CreateBr(head);
  });
}

void reverseBytes(FunctionWriter &f, Value *first, Value *count) {
  Value *middle = f.CreatePtrAdd(first, f.CreateLShr(count, 1));
  Value *last = f.CreatePtrAdd(first, f.CreateSub(count, f.getInt64(1)));
  auto isInFirstHalf = [&](Value *at) { return f.CreateICmpULT(at, middle); };
  walkPointer(f, first, isInFirstHalf, [&](Value *at) {
    Value *mirrored = f.CreatePtrAdd(last, f.CreatePtrDiff(f.getInt8Ty(), first, at));
    Value *own = f.CreateLoad(f.getInt8Ty(), at);
    f.CreateStore(f.CreateLoad(f.getInt8Ty(), mirrored), at);
    f.CreateStore(own, mirrored);
    return f.CreatePtrAdd(at, f.getInt64(1));
  });
}

/// `rotate(array, size, lineSize, cut)` moves the first `cut` bytes of each line to its end.
llvm::Function *addRotation(llvm::Module &module) {
  llvm::Type *size = llvm::Type::getInt64Ty(module.getContext());
  FunctionWriter f(module, {llvm::PointerType::get(module.getContext(), 0), size, size, size});
  Value *end = f.CreatePtrAdd(f.getArgument(0), f.getArgument(1));
  Value *lineSize = f.getArgument(2);
  Value *cut = f.getArgument(3);
  f.returnIf(f.CreateIsNull(cut), TENCAST_OK);
  auto isInArray = [&](Value *line) { return f.CreateICmpULT(line, end); };
  walkPointer(f, f.getArgument(0), isInArray, [&](Value *line) {
    reverseBytes(f, line, cut);
    reverseBytes(f, f.CreatePtrAdd(line, cut), f.CreateSub(lineSize, cut));
    reverseBytes(f, line, lineSize);
    return f.CreatePtrAdd(line, lineSize);
  });
  f.CreateRet(f.getInt32(TENCAST_OK));
  return f.get();
}

/// An extent of an input is a constant or a dimension.
Value *loadExtent(FunctionWriter &f, const Signature &signature, const Expr &extent) {
  if (extent.isConstant())
    return f.getInt64(extent.getConstantTerm());
  auto dim = std::ranges::find(signature.dims, extent.asAtom()->name, &Dimension::name);
  Value *dims = f.CreateLoad(f.getPtrTy(), f.getFieldAddress(f.getArgument(0), CallField::Dims));
  f.returnIf(f.CreateIsNull(dims), TENCAST_BAD_CALL);
  Value *value = f.CreateLoad(
      f.getInt64Ty(), f.CreateConstGEP1_64(f.getInt64Ty(), dims, dim - signature.dims.begin()));
  f.returnIf(f.CreateOr(f.CreateICmpSLT(value, f.getInt64(dim->range.min)),
                        f.CreateICmpSGT(value, f.getInt64(dim->range.max))),
             TENCAST_BAD_DIMENSION);
  return value;
}

} // namespace

Error addUnwrap(llvm::Module &module, const SymbolTable &symbols) {
  llvm::Function *rotate = addRotation(module);
  FunctionWriter f(module, llvm::PointerType::get(module.getContext(), 0));
  Value *call = f.getArgument(0);
  f.requireCall(call);
  Value *starts = f.loadOptionalField(call, CallField::WindowStarts);
  f.returnIf(f.CreateIsNull(starts), TENCAST_OK);
  Value *arrays = f.CreateLoad(f.getPtrTy(), f.getFieldAddress(call, CallField::Placeholders));
  f.returnIf(f.CreateIsNull(arrays), TENCAST_BAD_CALL);

  std::vector<std::array<Value *, 4>> rotations;
  for (auto [index, window] : llvm::enumerate(symbols.windows)) {
    const Placeholder &state = symbols.getState(window);
    Value *array =
        f.CreateLoad(f.getPtrTy(), f.CreateConstGEP1_64(f.getPtrTy(), arrays, window.slot));
    Value *start =
        f.CreateLoad(f.getInt64Ty(), f.CreateConstGEP1_64(f.getInt64Ty(), starts, index));
    Value *length = f.getInt64(state.shape[window.axis].getConstantTerm());
    f.returnIf(f.CreateOr(f.CreateIsNull(array), f.CreateICmpUGE(start, length)), TENCAST_BAD_CALL);
    Value *lines = f.getInt64(1);
    Value *stride = f.getInt64(getInfo(state.type).bytes);
    for (auto [axis, extent] : llvm::enumerate(state.shape)) {
      Value *&factor = std::cmp_less(axis, window.axis) ? lines : stride;
      if (std::cmp_not_equal(axis, window.axis))
        factor = f.CreateMul(factor, loadExtent(f, symbols.entries.front().signature, extent));
    }
    Value *lineSize = f.CreateMul(length, stride);
    rotations.push_back(
        {array, f.CreateMul(lines, lineSize), lineSize, f.CreateMul(start, stride)});
  }
  for (const auto &arguments : rotations)
    f.CreateCall(rotate, arguments);
  f.CreateMemSet(starts, f.getInt8(0), symbols.windows.size() * sizeof(int64_t), {});
  f.CreateRet(f.getInt32(TENCAST_OK));
  return publish(f.get(), symbols.name + "_unwrap");
}

} // namespace tencast::bundle
