// The graph dialect. Graph.td documents its operations.
#pragma once

#include "expr/Signature.h"
#include "graph/WeightStore.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "graph/Graph.dialect-decls.inc"
#define GET_ATTRDEF_CLASSES
#include "graph/Graph.attrdef-decls.inc"
#define GET_TYPEDEF_CLASSES
#include "graph/Graph.typedef-decls.inc"
#define GET_OP_CLASSES
#include "graph/Graph.op-decls.inc"

namespace tencast {

namespace arith = mlir::arith;
namespace math = mlir::math;
using llvm::ArrayRef;
using llvm::cast;
using llvm::dyn_cast;
using llvm::dyn_cast_or_null;
using llvm::isa;
using llvm::SmallVector;
using llvm::StringRef;
using mlir::Operation;
using mlir::Type;
using mlir::Value;
using mlir::ValueRange;
using Values = llvm::SmallVector<Value, 4>;

/// For the generated storage of types and attributes, which is keyed by expressions.
inline llvm::hash_code hash_value(const Exprs &exprs) { // NOLINT(readability-identifier-naming)
  return llvm::hash_combine_range(exprs);
}

} // namespace tencast

namespace tencast::graph {

inline TensorType getTensorType(Value tensor) { return cast<TensorType>(tensor.getType()); }
inline ArrayRef<Expr> getShape(Value tensor) { return getTensorType(tensor).getShape(); }
inline Type getElementType(Value tensor) { return getTensorType(tensor).getElementType(); }

/// The signless type that holds `type` in the IR.
Type getScalarType(mlir::MLIRContext *context, ElementType type);
/// The other way; integers come back as signed.
ElementType getStorageType(Type scalar);
inline int64_t getByteWidth(Type scalar) { return (scalar.getIntOrFloatBitWidth() + 7) / 8; }

/// Records all that the types of a function's arguments and results do not say.
void setSignature(mlir::func::FuncOp function, const Signature &signature);
Signature getSignature(mlir::func::FuncOp function);
/// Erases a function, and leaves its signature in an attribute of its module.
void eraseButSignature(mlir::func::FuncOp function);
/// That signature, as a function with no body. Null if there is none.
mlir::OwningOpRef<mlir::func::FuncOp> getErasedDeclaration(mlir::ModuleOp module);

/// The names of the source nodes that a location holds, each once.
std::vector<std::string> getSourceNodes(mlir::Location location);

/// `[1, "seq"]`, for the custom syntax of attributes and types.
mlir::ParseResult parseExprs(mlir::AsmParser &parser, Exprs &exprs);
void printExprs(mlir::AsmPrinter &printer, ArrayRef<Expr> exprs);

} // namespace tencast::graph
