// Constant tensors from numbers that an importer holds.
#pragma once

#include "import/TensorBuilder.h"

namespace tencast::importer {

template <typename Number>
constexpr ElementType getElementTypeOf() {
  if constexpr (std::is_same_v<Number, float>)
    return ElementType::Float32;
  else if constexpr (std::is_same_v<Number, double>)
    return ElementType::Float64;
  else if constexpr (std::is_same_v<Number, int32_t>)
    return ElementType::Int32;
  else {
    static_assert(std::is_same_v<Number, int64_t>);
    return ElementType::Int64;
  }
}

/// `values`, each converted to `Number`, fill `shape` in row-major order.
template <typename Number, typename Range>
Tensor makeConstant(TensorBuilder &e, const Range &values, ArrayRef<Expr> shape) {
  auto numbers = std::make_shared<std::vector<Number>>(std::begin(values), std::end(values));
  graph::Blob bytes{{numbers, reinterpret_cast<const char *>(numbers->data())},
                    static_cast<int64_t>(numbers->size() * sizeof(Number))};
  graph::Builder &builder = e.getBuilder();
  constexpr ElementType type = getElementTypeOf<Number>();
  auto stored = graph::TensorType::get(shape, graph::getScalarType(builder.getContext(), type));
  return {builder.constant(stored, bytes, e.getName()), type};
}

/// The same, as a list.
template <typename Number, typename Range>
Tensor makeConstant(TensorBuilder &e, const Range &values) {
  return makeConstant<Number>(e, values, Expr(std::ssize(values)));
}

} // namespace tencast::importer
