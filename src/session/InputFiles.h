// Matching the tensors that files hold with a model's inputs and outputs.
#pragma once

#include "expr/Signature.h"
#include "support/Npy.h"
#include "support/PortForms.h"

namespace tencast::session {

/// Whether it is a one-byte type that NumPy lacks, so that a file holds it as bytes of no type.
inline bool isSavedAsBytes(ElementType type) {
  return isSavedRaw(type) && getInfo(type).bytes == 1;
}

/// Fills in what files leave out. A tensor with no name becomes the model's only input, and bytes
/// of no type get the type of their input, if `isSavedAsBytes` holds for it.
Error completeInputs(const Signature &signature, std::vector<NamedTensor> &given);

/// Turns text into indices, and sorts each map by its keys. Returns the table: the model's strings,
/// and then the others. `forms` may be null.
Expected<std::vector<std::string>> indexStrings(const PortForms *forms,
                                                std::vector<NamedTensor> &given);

/// From all of a signature's outputs, with their names: see `api::Session::presentOutputs`.
Expected<std::vector<NamedTensor>> presentOutputs(const PortForms &forms,
                                                  llvm::ArrayRef<NamedTensor> outputs,
                                                  llvm::ArrayRef<std::string> strings);

} // namespace tencast::session
