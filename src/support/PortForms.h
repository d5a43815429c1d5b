// The inputs and outputs of a model that are not plain tensors, and the tensors that stand for them
// in its signature. This header needs no LLVM, so that the Python module can include it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tencast {

/// An input or an output as the model declares it. The signature has a tensor of the same name,
/// and may have further *parts*, whose names start with that name.
struct PortForm {
  enum class Kind : uint8_t {
    Tensor,
    /// A list of tensors. Those of an input are stacked along a new first axis, but see
    /// `session/Sequences.h`. Those of an output lie in one flat tensor, where the part
    /// `getLayoutName` has a `LayoutRow` for each.
    Sequence,
    /// An input's dictionary. The tensor has its values, and the part `getKeysName` their keys in
    /// rising order: int64, or indices of strings.
    Map,
    /// An output's list of dictionaries. The tensor is `[rows, keys]`.
    Maps,
  };

  std::string name;
  Kind kind = Kind::Tensor;
  /// An input then needs no feed. An output's last part is then `getPresentName`, one bool.
  bool isOptional = false;
  /// Whether the elements, or a dictionary's values, are int32 indices of strings.
  bool holdsStrings = false;
  bool hasStringKeys = false;
  std::vector<int64_t> keys; ///< Of `Maps`, by column: integers, or indices of strings.
  /// Of an input's sequence: the dimension on each axis of its stack, or "" for a fixed extent.
  std::vector<std::string> dimNames;
  /// Whether the elements are complex numbers. The tensor then has a further last axis, for the
  /// real and the imaginary part.
  bool isComplex = false;

  // These take the place of an input's rank in `ImportOptions::ranks`.
  static constexpr int64_t absent = -1; ///< An optional has no element.
  static constexpr int64_t listed = -2; ///< Each tensor of a sequence is an input of its own.

  /// Whether callers pass one array of numbers, which may be complex.
  bool isArray() const { return kind == Kind::Tensor && !isOptional && !holdsStrings; }
  bool isPlain() const { return isArray() && !isComplex; }

  std::string getKeysName() const { return name + ".keys"; }
  std::string getLayoutName() const { return name + ".layout"; }
  std::string getPresentName() const { return name + ".present"; }
  /// Of one tensor of a sequence.
  std::string getElementName(int64_t index) const {
    return name + "[" + std::to_string(index) + "]";
  }
  /// Of the extents that the stacked tensors have along one of their own axes, if those differ.
  std::string getExtentsName(int64_t axis) const {
    return name + ".extents" + std::to_string(axis);
  }
};

/// Where one tensor of an output's sequence lies, counted in elements. A row holds the offset, the
/// rank, the extents and the strides, and then zeros.
struct LayoutRow {
  explicit LayoutRow(const int64_t *row)
      : offset(row[0]), shape(row + 2, row[1]), strides(row + 2 + row[1], row[1]) {}

  int64_t offset;
  std::span<const int64_t> shape;
  std::span<const int64_t> strides;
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
