// Shared by `run`, `bench` and the debugging commands.
#include "session/InputFiles.h"

namespace tencast::session {

Error completeInputs(const Signature &signature, std::vector<NamedTensor> &given) {
  for (NamedTensor &input : given) {
    if (input.name.empty() && signature.inputs.size() != 1)
      return makeError("the model has {0} inputs; say which a file is, as in --input NAME=FILE",
                       signature.inputs.size());
    if (input.name.empty())
      input.name = signature.inputs.front().name;
    auto port = std::ranges::find(signature.inputs, input.name, &Placeholder::name);
    if (input.isRaw && port != signature.inputs.end() && isSavedAsBytes(port->type)) {
      input.tensor.type = port->type;
      input.isRaw = false;
    }
  }
  return Error::success();
}

} // namespace tencast::session
