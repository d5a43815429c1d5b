// How features become the integers that `graph.forest` tests.
//
// A key is a float's bits, changed so that keys are in the order of their floats. A NaN becomes the
// least key or the greatest, so a feature has a column of each kind if its branches disagree on
// where missing values go. A category is one bit, which says which of a window of whole numbers the
// feature is. The top bit stands for NaN, and any other value has no bit.
#pragma once

#include "import/TensorBuilder.h"

namespace tencast::onnx {

struct TreeColumn {
  /// A `TruncatedCategory` is that of the feature's whole part.
  enum Kind : uint8_t { NanLeast, NanGreatest, Category, TruncatedCategory };

  Kind kind = NanLeast;
  int32_t feature = 0;
  int32_t base = 0; ///< The number that a category's lowest bit stands for.
};

/// For features of float32, or of float64.
class KeyEncoding {
public:
  /// Whole numbers below this are exact in either type.
  static constexpr int32_t categoryLimit = 1 << 24;

  explicit KeyEncoding(ElementType type) : isWide(type == ElementType::Float64) {}

  /// The greatest key of a feature that is at most `bound`, which is not NaN.
  uint64_t getLastAtMost(double bound) const;
  /// The greatest key of a feature that is below `bound`. It is never that of a NaN.
  uint64_t getLastBelow(double bound) const;
  /// How many numbers one category tells apart. The next bit is that of NaN.
  int32_t getWindowSize() const { return isWide ? 63 : 31; }

private:
  bool isWide;
};

struct TreeKeys {
  importer::Tensor keys;
  importer::Tensor categories;  ///< Null if there are none.
  std::vector<uint32_t> places; ///< For each column that was asked for, its number in the op.
  uint32_t count = 0;           ///< Of the op's columns, which may include unused ones.
};

/// `rows` is `[N, features]`, of float32 or float64.
TreeKeys makeTreeKeys(importer::TensorBuilder &e, const importer::Tensor &rows,
                      ArrayRef<TreeColumn> columns);

} // namespace tencast::onnx
