// The inputs and outputs of a model that are not plain tensors, and the tensors that stand for them
// in its signature. This header needs no LLVM, so that the Python module can include it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tencast {

/// An input or an output as the model declares it. The signature has a tensor of the same name,
/// and may have further *parts*, whose names are that name and a suffix.
struct PortForm {
  enum class Kind : uint8_t {
    Tensor,
    /// A list of tensors: see `session/Sequences.h`.
    Sequence,
    /// An input's dictionary. The tensor has its `n` values, and the part `keysSuffix` their keys
    /// in rising order: int64, or indices of strings.
    Map,
    /// An output's list of dictionaries. The tensor is `[rows, keys]`.
    Maps,
  };

  std::string name;
  Kind kind = Kind::Tensor;
  /// An input then needs no feed. An output has the part `presentSuffix`, which is one bool.
  bool isOptional = false;
  /// Whether the elements, or a dictionary's values, are int32 indices of strings.
  bool holdsStrings = false;
  bool hasStringKeys = false;
  std::vector<int64_t> keys; ///< Of `Maps`, by column: integers, or indices of strings.

  static constexpr const char *keysSuffix = ".keys";
  static constexpr const char *presentSuffix = ".present";
  static constexpr const char *layoutSuffix = ".layout";

  bool isPlain() const { return kind == Kind::Tensor && !isOptional && !holdsStrings; }
  bool operator==(const PortForm &) const = default;
};

struct PortForms {
  /// All that the model mentions. For one call, each other string that is fed gets an index past
  /// the end, and equal strings get the same.
  std::vector<std::string> strings;
  /// Only the ports that are not plain.
  std::vector<PortForm> inputs;
  std::vector<PortForm> outputs;
};

/// Null if the port is plain.
inline const PortForm *findForm(const std::vector<PortForm> &forms, std::string_view name) {
  auto found = std::ranges::find(forms, name, &PortForm::name);
  return found == forms.end() ? nullptr : &*found;
}

} // namespace tencast
