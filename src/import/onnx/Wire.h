// A pass over protobuf's wire format that leaves a model's weights behind before it is parsed.
#pragma once

#include "support/Error.h"

namespace tencast::onnx {

/// A copy of a serialised ModelProto without its tensors' bytes, and, unless it `keepsAnnotations`,
/// without the documentation and annotations that the importer does not read. Each tensor's
/// `segment` then holds the range of its dense data in `model`. That data is never touched, so a
/// mapped file's weights stay on disk.
///
/// Unless it `keepsAnnotations`, the long lists of a tree ensemble are *deferred* too. Such an
/// attribute has no type, and its tensor's `segment` holds the range of the whole attribute.
Expected<std::string> stripModel(llvm::StringRef model, bool keepsAnnotations);

} // namespace tencast::onnx
