// How a signature marks a model's own variables, which last from one call to the next.
//
// A variable is an input whose name has a prefix, and also an output of that name if the model
// assigns it. Its shape is constant, and it starts as zeros. A bundle makes it state. A session
// keeps it, and shows it to no caller.
#pragma once

#include "expr/Signature.h"

namespace tencast {

inline constexpr llvm::StringLiteral variablePrefix = "variable::";

inline bool isVariable(const Placeholder &port) {
  return llvm::StringRef(port.name).starts_with(variablePrefix) &&
         std::ranges::all_of(port.shape, &Expr::isConstant);
}

inline Signature withoutVariables(Signature signature) {
  std::erase_if(signature.inputs, isVariable);
  std::erase_if(signature.outputs, isVariable);
  return signature;
}

} // namespace tencast
