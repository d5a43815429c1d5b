// What an error is about, for a caller that treats some apart. This header needs no LLVM.
#pragma once

#include <cstdint>

namespace tencast {

enum class ErrorKind : uint8_t {
  Other,
  NoSuchFile,
  NotAModel,
  RefusedGraph, ///< It breaks its format's rules, or needs something that the importer lacks.
  BadArgument,  ///< A name, a type, a shape or an index that the model does not take.
  MissingInput,
};

} // namespace tencast
