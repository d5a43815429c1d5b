// `tencast mlgo`. Deploying a policy is native; the steps that make one are Python's.
#pragma once

#include "Arguments.h"

namespace tencast::tools {

std::string exportPolicy(const Arguments &arguments);
std::string getPolicyFlags(const Arguments &arguments);

/// If the command is one of Python's steps, replaces this process with it, or throws.
void startPythonStep(int argc, char **argv);

} // namespace tencast::tools
