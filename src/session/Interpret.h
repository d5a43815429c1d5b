// Running a model on the reference interpreter, with the feeds that a session takes.
#pragma once

#include "driver/ModelFile.h"
#include "session/Feed.h"
#include "support/HostTensor.h"

namespace tencast::session {

/// Gives every output. Dimensions and inputs are fixed only if the model does not run otherwise.
Expected<std::vector<HostTensor>> interpret(const driver::ModelFile &model,
                                            llvm::ArrayRef<Feed> feeds);

} // namespace tencast::session
