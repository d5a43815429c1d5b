// The flags that derive from the table of options.
#pragma once

#include "Arguments.h"

#include <CLI/App.hpp>

namespace tencast::tools {

/// Makes a flag take a text that is not empty. `form` stands for that in the help.
CLI::Option *takeText(CLI::Option *flag, const std::string &form);
/// Makes a flag take a number that is not negative.
CLI::Option *takeCount(CLI::Option *flag, const std::string &form);

/// Adds the flag of each option that the command takes.
void addOptionFlags(CLI::App &command);
/// Once the command is parsed, gives `arguments` its options and its entry points.
void readOptionFlags(const CLI::App &command, Arguments &arguments);

} // namespace tencast::tools
