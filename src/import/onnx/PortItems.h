// Between the tensors of a signature and the values of a graph's inputs and outputs.
#pragma once

#include "import/Function.h"
#include "import/onnx/PortDeclarations.h"

namespace tencast::onnx {

/// The value of each input, by name. One that is blocked has none.
llvm::StringMap<Item> assembleInputs(Function &function, const LoweredModel &lowered);

/// That of an output which declares no type.
Expected<PortForm> inferForm(StringRef name, const Item &item);

/// Adds the output's tensor and its parts to the function. Fails unless `item` has the form, and
/// the type if one is `declared`.
Error addOutput(Function &function, const PortForm &form, const Item &item,
                std::optional<ElementType> declared);

/// Puts the parts that `addOutput` adds behind each of these declared outputs.
void declareParts(const PortForms &forms, std::vector<Placeholder> &outputs);

} // namespace tencast::onnx
