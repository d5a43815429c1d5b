// Complex numbers at a model's edge. Inside, a tensor of them is one of *pairs*: real numbers with
// a further last axis for the two parts, which is how C and NumPy store them.
#pragma once

#include "support/ElementType.h"
#include "support/PortForms.h"

namespace tencast {

/// NumPy's name for the complex numbers that have parts of this type.
inline llvm::StringRef getComplexName(ElementType part) {
  return part == ElementType::Float64 ? "complex128" : "complex64";
}

/// The type of the parts, if the name is that of complex numbers.
inline std::optional<ElementType> parseComplexName(llvm::StringRef name) {
  for (ElementType part : {ElementType::Float32, ElementType::Float64})
    if (name == getComplexName(part))
      return part;
  return std::nullopt;
}

/// NumPy's name for the elements of a tensor that may hold pairs.
inline llvm::StringRef getTypeName(ElementType type, bool isComplex) {
  return isComplex ? getComplexName(type) : llvm::StringRef(getInfo(type).name);
}

/// `forms` may be null.
inline bool isComplexPort(const PortForms *forms, bool isInput, std::string_view name) {
  const PortForm *form = forms ? findForm(isInput ? forms->inputs : forms->outputs, name) : nullptr;
  return form && form->isComplex;
}

/// `forms` may be null. No format has both complex numbers and other forms.
inline bool hasComplexPorts(const PortForms *forms) {
  return forms && (std::ranges::any_of(forms->inputs, &PortForm::isComplex) ||
                   std::ranges::any_of(forms->outputs, &PortForm::isComplex));
}

} // namespace tencast
