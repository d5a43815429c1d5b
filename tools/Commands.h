// The subcommands of `tencast`. Each returns what to print, or throws.
#pragma once

#include "Arguments.h"

namespace tencast::tools {

std::string compile(const Arguments &arguments);
std::string run(const Arguments &arguments);
std::string bench(const Arguments &arguments);
std::string inspect(const Arguments &arguments);
std::string plan(const Arguments &arguments);

std::string calibrate(const Arguments &arguments);
std::string profile(const Arguments &arguments);
std::string explain(const Arguments &arguments);
api::Verdict check(const Arguments &arguments);
api::Verdict bisect(const Arguments &arguments);
std::string reduce(const Arguments &arguments);

} // namespace tencast::tools
