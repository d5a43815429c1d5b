// Decodes and runs scalar bodies.
#include "interpreter/DecodedBody.h"

namespace tencast::interpreter {

Tuple Tuples::load(int64_t offset) const {
  Tuple tuple;
  for (const Elements &tensor : elements)
    tuple.push_back(tensor.load(offset));
  return tuple;
}

void Tuples::store(int64_t offset, const Tuple &tuple) const {
  for (auto [tensor, bits] : llvm::zip_equal(elements, tuple))
    tensor.store(offset, bits);
}

Expected<DecodedBody::Step> DecodedBody::refuse(Operation *op) {
  return makeError("the interpreter does not know '{0}' with these types",
                   op->getName().getStringRef());
}

Error DecodedBody::decode(mlir::Block &body, Decoder decodeOther) {
  for (Value argument : body.getArguments())
    arguments.push_back(addRegister(argument));
  for (Operation &op : body) {
    for (Value operand : op.getOperands())
      TENCAST_CHECK(captureConstant(operand));
    for (mlir::OpResult result : op.getResults()) {
      TENCAST_TRY(Step step, decodeResult(result, decodeOther));
      steps.emplace_back(addRegister(result), std::move(step));
    }
  }
  for (Value value : body.getTerminator()->getOperands())
    yielded.push_back(getRegister(value));
  return Error::success();
}

Tuple DecodedBody::combine(const Tuple &lhs, const Tuple &rhs) {
  for (size_t input = 0; input < lhs.size(); ++input) {
    *arguments[input] = lhs[input];
    *arguments[lhs.size() + input] = rhs[input];
  }
  run();
  Tuple results;
  for (const Bits *bits : yielded)
    results.push_back(*bits);
  return results;
}

Bits *DecodedBody::addRegister(Value value) {
  return registers[value] = storage.emplace_back(std::make_unique<Bits>()).get();
}

/// MLIR's rewriters may hoist a scalar constant out of a body.
Error DecodedBody::captureConstant(Value operand) {
  if (isa<graph::TensorType>(operand.getType()) || registers.contains(operand))
    return Error::success();
  auto constant = operand.getDefiningOp<arith::ConstantOp>();
  std::optional<Bits> bits = constant ? getBits(constant.getValue()) : std::nullopt;
  if (!bits)
    return makeError("the body uses a scalar that is computed outside it");
  *addRegister(operand) = *bits;
  return Error::success();
}

Expected<DecodedBody::Step> DecodedBody::decodeResult(mlir::OpResult result, Decoder decodeOther) {
  Operation *op = result.getOwner();
  ScalarFunction function = decodeScalar(result);
  if (!function)
    return decodeOther(op);
  static constexpr Bits unused = 0;
  auto operand = [&](unsigned index) {
    return index < op->getNumOperands() ? getRegister(op->getOperand(index)) : &unused;
  };
  return
      [function, a = operand(0), b = operand(1), c = operand(2)] { return function(*a, *b, *c); };
}

} // namespace tencast::interpreter
