// A visit to every message that one of ONNX's messages holds.
#pragma once

#include "import/onnx/tencast_onnx.pb.h"

#include <type_traits>

namespace tencast::onnx {

/// Calls `visit` on `message`, and then on each model, function, graph, node, attribute, tensor,
/// declaration, type and dimension in it, at any depth. `visit` may change what it gets.
template <typename Message, typename Visit>
void walk(Message &message, const Visit &visit) {
  auto each = [&](auto *...lists) {
    auto enter = [&](auto &list) {
      for (auto &item : list)
        walk(item, visit);
    };
    (enter(*lists), ...);
  };
  visit(message);
  if constexpr (std::is_same_v<Message, proto::ModelProto>) {
    walk(*message.mutable_graph(), visit);
    each(message.mutable_functions(), message.mutable_training_info());
  } else if constexpr (std::is_same_v<Message, proto::TrainingInfoProto>) {
    if (message.has_initialization())
      walk(*message.mutable_initialization(), visit);
    if (message.has_algorithm())
      walk(*message.mutable_algorithm(), visit);
  } else if constexpr (std::is_same_v<Message, proto::FunctionProto>) {
    each(message.mutable_attribute_proto(), message.mutable_node(), message.mutable_value_info());
  } else if constexpr (std::is_same_v<Message, proto::GraphProto>) {
    each(message.mutable_input(), message.mutable_initializer(),
         message.mutable_sparse_initializer(), message.mutable_node(), message.mutable_value_info(),
         message.mutable_output());
  } else if constexpr (std::is_same_v<Message, proto::NodeProto>) {
    each(message.mutable_attribute());
  } else if constexpr (std::is_same_v<Message, proto::AttributeProto>) {
    if (message.has_t())
      walk(*message.mutable_t(), visit);
    if (message.has_g())
      walk(*message.mutable_g(), visit);
    if (message.has_sparse_tensor())
      walk(*message.mutable_sparse_tensor(), visit);
    if (message.has_tp())
      walk(*message.mutable_tp(), visit);
    each(message.mutable_tensors(), message.mutable_graphs(), message.mutable_sparse_tensors(),
         message.mutable_type_protos());
  } else if constexpr (std::is_same_v<Message, proto::SparseTensorProto>) {
    if (message.has_values())
      walk(*message.mutable_values(), visit);
    if (message.has_indices())
      walk(*message.mutable_indices(), visit);
  } else if constexpr (std::is_same_v<Message, proto::ValueInfoProto>) {
    if (message.has_type())
      walk(*message.mutable_type(), visit);
  } else if constexpr (std::is_same_v<Message, proto::TypeProto>) {
    if (message.tensor_type().has_shape())
      each(message.mutable_tensor_type()->mutable_shape()->mutable_dim());
    if (message.sparse_tensor_type().has_shape())
      each(message.mutable_sparse_tensor_type()->mutable_shape()->mutable_dim());
    if (message.sequence_type().has_elem_type())
      walk(*message.mutable_sequence_type()->mutable_elem_type(), visit);
    if (message.optional_type().has_elem_type())
      walk(*message.mutable_optional_type()->mutable_elem_type(), visit);
    if (message.map_type().has_value_type())
      walk(*message.mutable_map_type()->mutable_value_type(), visit);
  }
}

} // namespace tencast::onnx
