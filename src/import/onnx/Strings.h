// Tensors of strings in a graph: their constants, and the operators that may take them.
#pragma once

#include "import/onnx/Node.h"

namespace tencast::onnx {

/// The index of each string in the model's table.
Expected<Ints> getStringIndices(const StringTable &table, ArrayRef<StringRef> strings);

/// The indices of a TensorProto of strings, in row-major order.
Expected<Ints> getStringIndices(const StringTable &table, const proto::TensorProto &tensor);

/// The same as a constant of that tensor's shape.
Expected<Tensor> loadStrings(TensorBuilder &e, const StringTable &table,
                             const proto::TensorProto &tensor);

/// For a node with strings among its inputs: fails unless the operator only moves or compares them,
/// or knows of strings itself. Marks the outputs of one that moves them.
Error admitStrings(StringRef type, Node &node);

/// The error for an operator that is in no table, with advice if it is one that works on text.
Error refuseOperator(StringRef type);

/// A Constant node's strings. Null if its value is numeric.
Expected<Tensor> lowerStringConstant(Node &node);

/// Whether a Cast or a CastLike has strings on either side, and its result if so.
bool castsStrings(Node &node);
Expected<Tensor> lowerStringCast(Node &node);

} // namespace tencast::onnx
