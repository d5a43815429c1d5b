// Matching tensors that were read from files with a model's inputs.
#pragma once

#include "expr/Signature.h"
#include "support/Npy.h"

namespace tencast::session {

/// Whether it is a one-byte type that NumPy lacks, so that a file holds it as bytes of no type.
inline bool isSavedAsBytes(ElementType type) {
  return isSavedRaw(type) && getInfo(type).bytes == 1;
}

/// Fills in what files leave out. A tensor with no name becomes the model's only input, and bytes
/// of no type get the type of their input, if `isSavedAsBytes` holds for it.
Error completeInputs(const Signature &signature, std::vector<NamedTensor> &given);

} // namespace tencast::session
