// A gather takes a load for each lane, where a permutation takes one to three instructions for all.
#include "backends/cpu/kernels/Codebook.h"

#include "passes/NarrowWeights.h"

namespace tencast::cpu {

using passes::codebookSize;

Codebook::Codebook(Emitter &e, const Buffer &table, StringRef instruction, int64_t width)
    : e(e), table(table), instruction(instruction), width(width) {
  Lanes lanes = e.makeLanes(width, width);
  for (int64_t first = 0; !instruction.empty() && first < codebookSize; first += width)
    registers.push_back(e.load(table, first + lanes.getIndex(), lanes));
}

Value Codebook::lookUp(Value codes, const Lanes &lanes) const {
  if (instruction == "vpermps")
    return permuteFloats(codes);
  codes = e.op<arith::AndIOp>(codes, splat(codebookSize - 1));
  if (instruction == "tbl")
    return permuteBytes(codes);
  Value index = e.op<arith::ExtUIOp>(mlir::VectorType::get(width, e.getI64Type()), codes);
  return e.broadcast(e.load(table, e.define(index, codebookSize), lanes), width);
}

Value Codebook::splat(int32_t number) const {
  return e.broadcast(e.constant(e.getI32IntegerAttr(number)), width);
}

Value Codebook::call(StringRef intrinsic, Type type, ValueRange operands) const {
  return e.op<codegen::LLVM::CallIntrinsicOp>(type, e.getStringAttr(intrinsic), operands);
}

Value Codebook::permuteFloats(Value codes) const {
  Type type = registers[0].getType();
  if (registers.size() == 1)
    return call("llvm.x86.avx512.permvar.sf.512", type, {registers[0], codes});
  // Three bits choose within a register, and the fourth, moved to the sign, between the two.
  Value isUpper = e.op<arith::CmpIOp>(arith::CmpIPredicate::slt,
                                      e.op<arith::ShLIOp>(codes, splat(28)), splat(0));
  Value lower = call("llvm.x86.avx2.permps", type, {registers[0], codes});
  return e.select(isUpper, call("llvm.x86.avx2.permps", type, {registers[1], codes}), lower);
}

Value Codebook::permuteBytes(Value codes) const {
  Type bytes = mlir::VectorType::get(width * int64_t(sizeof(float)), e.getI8Type());
  // A lane's four bytes name those of its entry: 4 * code + 0, 1, 2 and 3.
  Values operands = registers;
  Value starts = e.op<arith::MulIOp>(codes, splat(0x04040404));
  operands.push_back(e.op<arith::AddIOp>(starts, splat(0x03020100)));
  for (Value &operand : operands)
    operand = e.op<codegen::LLVM::BitcastOp>(bytes, operand);
  return e.op<codegen::LLVM::BitcastOp>(registers[0].getType(),
                                        call("llvm.aarch64.neon.tbl4", bytes, operands));
}

} // namespace tencast::cpu
