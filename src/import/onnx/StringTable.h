// The strings that a model mentions. Compiled code has no strings: a tensor of them is a tensor of
// indices into this table. A fed string that is not in the table has an index past its end.
#pragma once

#include "support/ElementType.h"
#include "support/Error.h"

#include "llvm/ADT/StringMap.h"

#include <vector>

namespace tencast::onnx {

namespace proto {
class ModelProto;
} // namespace proto

using StringIndex = int32_t;
inline constexpr ElementType stringIndexType = ElementType::Int32;

/// What LabelEncoder and CategoryMapper give for an unknown key, unless they name a default.
inline constexpr llvm::StringLiteral unusedString = "_Unused";
/// What ONNX Runtime's CastMap gives for a key that a map of strings lacks.
inline constexpr llvm::StringLiteral castMapFiller = "0.f";

class StringTable {
public:
  /// Takes the strings that can be a tensor's elements, in the order of their first mention. So the
  /// table depends on the model alone, and an encoder's keys mostly have consecutive indices.
  explicit StringTable(const proto::ModelProto &model);

  llvm::ArrayRef<std::string> getAll() const { return strings; }
  /// Fails for a string that is not in the table.
  Expected<StringIndex> getIndex(llvm::StringRef string) const;

private:
  class Collector;

  std::vector<std::string> strings;
  llvm::StringMap<StringIndex> indices;
};

} // namespace tencast::onnx
