// The plain meaning of each graph operation: the oracle for every later stage. It shares no code
// with the emitters.
#pragma once

#include "graph/Graph.h"
#include "support/HostTensor.h"

namespace tencast::interpreter {

/// Sees each tensor that an operation has computed, at any depth, and may put another in its place.
using Visitor = llvm::function_ref<void(Value, HostTensor &)>;

/// Runs a model. The inputs are in the signature's order, and are checked against it. The random
/// seed is 0.
Expected<std::vector<HostTensor>> run(mlir::func::FuncOp function, ArrayRef<HostTensor> inputs,
                                      Visitor visit = nullptr);

/// Runs the body of a kernel.
Expected<std::vector<HostTensor>> runKernel(mlir::Block &body, ArrayRef<HostTensor> inputs,
                                            const DimValues &dims, Visitor visit = nullptr);

/// The value of a tensor. Fails if it depends on an argument, a dimension or a huge tensor.
Expected<HostTensor> evaluateConstant(Value tensor);

/// Gives the value of a tensor that an operation takes or that its body reads.
using TensorLookup = llvm::function_ref<HostTensor(Value)>;

/// The results of one operation on tensors. Here and in `evaluateConstant`, integers come back as
/// signed, and a result may share memory with an operand or a weight.
Expected<std::vector<HostTensor>> evaluate(Operation *op, TensorLookup lookup,
                                           const DimValues &dims);

/// The result of a scalar op of `arith` or `math`, exactly as it is interpreted. Null if an operand
/// is null, or if the op is unknown or has several results.
mlir::TypedAttr foldScalar(Operation *op, ArrayRef<mlir::Attribute> operands);

} // namespace tencast::interpreter
