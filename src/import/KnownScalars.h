// The scalar ops of `arith` and `math` on values that are functions of the dimensions.
#pragma once

#include "import/KnownValues.h"

namespace tencast::importer {

/// Nothing for an attribute that is no number, or a float that is no short binary fraction.
std::optional<Known> getKnown(mlir::Attribute number);
std::optional<Known> getKnownFloat(double number);

/// 1 if no guard is negative, and 0 if one is.
std::optional<Expr> decide(ArrayRef<Expr> guards);

/// Whether a model that breaks an assumption may still be a working one.
enum class Violation : uint8_t { IsValid, IsFault };

/// Says whether it can be taken that no condition is negative.
using Assume = llvm::function_ref<bool(ArrayRef<Expr> conditions, Violation)>;

/// The op's result, if it can be told.
std::optional<Known> evaluateScalar(Operation *op, ArrayRef<Known> operands, Assume assume);

} // namespace tencast::importer
