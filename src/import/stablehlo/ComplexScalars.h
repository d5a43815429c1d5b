// The elementwise operations that have a complex operand or result.
#pragma once

#include "import/stablehlo/Node.h"

namespace tencast::stablehlo {

/// Whether an elementwise operation of this kind takes complex numbers.
bool hasComplexForm(StringRef kind);
/// Fails unless the operation has that form, and its types fit.
Error checkComplexOperands(Operation *op);
/// It must have passed that check. The result has an imaginary part if the operation's type has.
/// The parts of the result have the type `result`, unless they are booleans.
Complex computeComplex(Operation *op, ArrayRef<Complex> operands, ElementType result);

Expected<ComplexTensor> lowerComplexElementwise(Node &node);

} // namespace tencast::stablehlo
